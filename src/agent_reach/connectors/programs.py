"""What scripts and MCP programs share: `files`, and what is asked before one may run."""

import asyncio
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from agent_reach.connectors.base import Invocation
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import Locate, path_text
from agent_reach.manifest.models import Manifest, Part
from agent_reach.net import landlock
from agent_reach.net.private_files import PrivateFiles
from agent_reach.net.walls import cautions, objections
from agent_reach.observe.logs import log

_DENIED = re.compile("[Pp]ermission denied|PermissionError")
_DENIED_HINT = (
    "The program was denied a permission. The sandbox may be the cause: it closes secrets and backups, lets "
    "no file be made directly in a folder above one, and with `files` opens only those. An MCP server's "
    "package is read-only: give it $(REACH_DATA) to write in. See docs/reference/sandbox.md."
)


def _absolute(path: str) -> str:
    if not path.startswith("/") or "\0" in path:
        raise ValueError("must be an absolute path on the gateway's machine")
    return path


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class Files(Part):
    read: list[AbsolutePath] = Field([], max_length=256)
    write: list[AbsolutePath] = Field([], max_length=256)


class ProgramManifest(Manifest):
    files: Files | None = None

    @property
    def runs_program(self) -> bool:
        return True

    @property
    def touches_host(self) -> bool:
        return self.runs_program


def runs_program(manifest: Manifest) -> bool:
    return isinstance(manifest, ProgramManifest) and manifest.runs_program


def lacks_sandbox(manifest: Manifest) -> bool:
    """Such a version runs only on an admin's word."""
    return not landlock.version() and runs_program(manifest)


def no_sandbox(name: str) -> str:
    return (
        f"This machine has no Landlock, so the program of {name} could read the gateway's keys. "
        "Run the gateway where Landlock is enabled, or have an admin register it with --allow-unsandboxed."
    )


async def check_files(manifest: Manifest, private: PrivateFiles, locate: Locate) -> list[str]:
    """Gives warnings. Raises `InvalidConnector` if `files` asks for what the sandbox will never open."""
    if not isinstance(manifest, ProgramManifest) or not manifest.files:
        return []
    survey = await private.current(anew=True)
    if problems := await asyncio.to_thread(list, objections(manifest.files, survey)):
        raise InvalidConnector(*(f"{locate(at)}: {path_text(at)}: {cause}" for at, cause in problems))
    found = await asyncio.to_thread(list, cautions(manifest.files, survey)) if landlock.version() else []
    return [f"{locate(at)}: {path_text(at)}: {cause}" for at, cause in found]


def hint_if_denied(invocation: Invocation, said: str) -> None:
    """Tells operators, in the trace and the log, what a failed program cannot know."""
    if landlock.version() and _DENIED.search(said):
        invocation.facts["hint"] = _DENIED_HINT
        log.warning(_DENIED_HINT, action=invocation.action.name)


def located(program: str, cwd: str | None, path: str | None) -> str | None:
    return shutil.which(Path(cwd or "", program) if "/" in program else program, path=path)


def all_located(programs: Iterable[str], cwd: str | None, path: str | None) -> Iterable[str]:
    return (str(found) for program in programs if (found := located(program, cwd, path)))
