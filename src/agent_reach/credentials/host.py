"""Secrets that the gateway's own machine holds: in its environment, or in a file."""

import asyncio
import os
import stat
from pathlib import Path
from typing import Annotated, Literal

from pydantic import StringConstraints, field_validator

from agent_reach.credentials.cached import CachedProvider, CacheTime, trimmed
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import Provider, ProviderConfig, ProviderContext, Text
from agent_reach.net.tls import is_pair
from agent_reach.observe.logs import log

_MAX_BYTES = 64 * 1024


class _OnHost(ProviderConfig):
    @property
    def touches_host(self) -> bool:
        return True

    def secrets(self) -> list[str]:
        return []


class EnvConfig(_OnHost):
    type: Literal["env"]
    variable: Annotated[Text, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=256)]

    def open(self, context: ProviderContext) -> Provider:
        return _Variable(self.variable, context)


class _Variable(Provider):
    def __init__(self, name: str, context: ProviderContext) -> None:
        self._name, self._value = name, trimmed(os.environ.get(name, ""))
        if self._value:
            context.learn(self._value)

    async def fetch(self, scope: str | None) -> str:
        if not self._value:
            raise CredentialError(f"the gateway's environment has no {self._name}; set it and restart")
        return self._value


class FileConfig(_OnHost):
    type: Literal["file"]
    path: Annotated[Text, StringConstraints(max_length=4096)]
    cache: CacheTime = 5.0

    @field_validator("path")
    @classmethod
    def _absolute(cls, path: str) -> str:
        if not Path(path).is_absolute() or "\0" in path:
            raise ValueError("must be an absolute path on the gateway's machine, such as /run/secrets/crm")
        return path

    def open(self, context: ProviderContext) -> Provider:
        return _File(self, context)


class _File(CachedProvider):
    def __init__(self, config: FileConfig, context: ProviderContext) -> None:
        super().__init__(context)
        self._config = config
        self._text = self._seen = ""
        self._is_pair = False
        context.off_limits.files.hold(self, Path(config.path))

    async def read(self) -> tuple[str, float]:
        return await asyncio.to_thread(self._newest), self._config.cache

    def _newest(self) -> str:
        """A certificate and its key stay in use while what renews them is half way through."""
        try:
            text = _text_in(Path(self._config.path))
        except CredentialError:
            # To delete the file is to take the credential away.
            if not (self._is_pair and Path(self._config.path).is_file()):
                raise
            text = ""
        if text != self._seen:
            self._seen = text
            if (whole := is_pair(text)) or not self._is_pair:
                self._text, self._is_pair = text, whole
            else:
                log.error(
                    "a file holds no certificate with its key, so the old pair stays", file=self._config.path
                )
        return self._text


def _text_in(path: Path) -> str:
    """Its errors reach agents, so they leave the path out."""
    try:
        # Opening a pipe would wait for a writer.
        if not stat.S_ISREG(path.stat().st_mode):
            raise CredentialError("its path is not a plain file; correct `path`")
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1)
        if len(raw) > _MAX_BYTES:
            raise CredentialError("its file is larger than 64 KiB; it must hold the secret alone")
        text = trimmed(raw.decode())
    except OSError as error:
        # What renews the file may be half way through.
        raise CredentialError(f"its file cannot be read ({error.strerror})", transient=True) from None
    except UnicodeDecodeError:
        raise CredentialError("its file is not UTF-8 text; save it as UTF-8") from None
    if not text:
        raise CredentialError("its file is empty; put the secret in it", transient=True)
    return text
