"""Stdio: the server is a program in the sandbox, and a message is a line."""

import asyncio
from typing import Any

from agent_reach.connectors.base import Failure, Host, Invocation
from agent_reach.connectors.mcp.command import Command, Start
from agent_reach.connectors.mcp.duplex import Duplex, Link
from agent_reach.connectors.mcp.manifest import McpManifest
from agent_reach.connectors.mcp.rpc import McpError
from agent_reach.connectors.sandbox.output import ChildLog
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.net.process import ChildProcess, inherited
from agent_reach.net.walls import outdated

# How long it gets to end after its input closes, and then after SIGTERM.
_GRACE = 1.0
_ENDED = "The server's program ended before it answered. What it printed is in the gateway's log."


class Programs:
    """Starts a connector's programs."""

    what, ended, has_new_era = "program", _ENDED, True

    def __init__(self, manifest: McpManifest, host: Host) -> None:
        self.manifest, self.host = manifest, host
        self._command = Command(manifest, host)

    async def environment(self, invocation: Invocation) -> dict[str, str]:
        await self._command.downloaded()
        env = self.manifest.env | self._command.data_of(invocation)
        for name, secret in self.manifest.secret_env.items():
            env[name] = await invocation.get_credential(secret.credential, secret.scope)
            if "\0" in env[name]:
                raise CredentialError(f"The credential {secret.credential} holds a NUL; set it again")
        return env

    async def start(self, invocation: Invocation, env: dict[str, str], wire: Duplex) -> Link:
        try:
            return _Program(self, await self._command.start(env), wire)
        except OSError as error:
            cause = _why_not_started(self.manifest, error)
            raise McpError(Failure("not_done", "upstream_unreachable", cause)) from None

    def sender(self, address: Any) -> None:
        """Only the process that started a program can write to it."""

    async def close(self) -> None:
        await self._command.close()


def _why_not_started(manifest: McpManifest, error: OSError) -> str:
    """Agents read this too, so it names the PATH and does not show it."""
    program = (manifest.command or [""])[0]
    cause = f"The program {program} could not be started"
    if isinstance(error, FileNotFoundError):
        if manifest.cwd and error.filename == manifest.cwd:
            return f"{cause}: the folder in `cwd` does not exist on the gateway's machine."
        if "/" not in program:
            searched = (
                "the PATH in the manifest's `env`"
                if "PATH" in manifest.env
                else "the gateway's own PATH, which is the one that `agent-reach serve` was started with"
            )
            return f"{cause}: it is not on {searched}. Install it there, or give its full path in `command`."
    return f"{cause}: {error.strerror}."


class _Program:
    address = None

    def __init__(self, programs: Programs, start: Start, wire: Duplex) -> None:
        self._private, self._survey = programs.host.off_limits.files, start.walls.survey
        host = programs.host
        scrub = Scrubber([start.env[name] for name in programs.manifest.secret_env]).clean
        self._output = ChildLog(scrub, tenant=host.tenant, connector=programs.manifest.name)
        wire.on_noise = self._output.raw
        env = inherited("SSL_CERT_FILE", "SSL_CERT_DIR") | start.env
        self._process = ChildProcess(
            start.command, env, start.walls, host.node_lock, wire.hear, self._output.raw, cwd=start.cwd
        )

    @property
    def listening(self) -> bool:
        return self._process.listening

    @property
    def backlog(self) -> int:
        return self._process.backlog

    async def send(self, invocation: Invocation, line: bytes) -> None:
        invocation.leaving()
        self._process.write(line, invocation.deadline)

    def write(self, line: bytes, deadline: float) -> None:
        self._process.write(line, deadline)

    def lingering(self) -> tuple[asyncio.Future[None], ...]:
        return (self._process.gone(),)

    async def is_outdated(self) -> bool:
        return outdated(self._survey, await self._private.current())

    async def stop(self) -> None:
        await self._process.stop(grace=_GRACE)
        self._output.raw(b"\n")
        await self._process.cleared()
