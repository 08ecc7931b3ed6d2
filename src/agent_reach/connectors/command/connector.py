"""Turns an action's params into a run of its program, and the program's end into an outcome."""

import asyncio
import os
import shlex
import time
from functools import partial
from pathlib import Path

from agent_reach.connectors import tolerant
from agent_reach.connectors.base import (
    MAX_UPSTREAM_BYTES,
    Failure,
    Host,
    Invocation,
    Outcome,
    Outgoing,
    RawAnswer,
    Success,
    Unread,
)
from agent_reach.connectors.command.arguments import InvalidArguments
from agent_reach.connectors.command.manifest import CommandAction, CommandManifest
from agent_reach.connectors.login import SHORTEST_HIDDEN
from agent_reach.connectors.programs import all_located, hint_if_denied, located
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.net.process import ChildProcess, inherited
from agent_reach.net.walls import Sandbox
from agent_reach.protocol.jsonio import MEDIUM_BYTES

_LAST_WORDS = 800
_STDERR_BYTES = 64 * 1024


class _Tail:
    """Keeps the last `limit` bytes of a pipe. It reads on, since a full pipe would stop a write halfway."""

    def __init__(self, limit: int) -> None:
        self.data, self.total, self._limit = bytearray(), 0, limit

    def add(self, data: bytes) -> bool:
        self.total += len(data)
        self.data += data
        del self.data[: -self._limit]
        return self.total <= MAX_UPSTREAM_BYTES


class CommandConnector:
    def __init__(self, manifest: CommandManifest, host: Host) -> None:
        self._manifest, self._host = manifest, host
        self._turns = asyncio.Semaphore(manifest.max_processes)
        programs = {action.program for action in manifest.actions}
        self._sandbox = Sandbox(
            host.off_limits.files,
            manifest.files,
            lambda: all_located(programs, manifest.cwd, manifest.env.get("PATH")),
        )

    async def close(self) -> None:
        """Each process ends with its call."""
        self._sandbox.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        problem = await asyncio.to_thread(_missing, self._manifest)
        return Failure("not_done", "upstream_unreachable", problem) if problem else None

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, CommandAction)
        try:
            arguments, stdin = action.input_for(invocation.params)
        except InvalidArguments as problem:
            return Failure("business", "invalid_params", str(problem))
        stdout, stderr = _Tail(MAX_UPSTREAM_BYTES), _Tail(_STDERR_BYTES)
        async with self._turns:
            env, start = await self._environment(invocation), time.monotonic()
            try:
                process = ChildProcess(
                    [os.fsencode(action.program), *arguments],
                    env,
                    await self._sandbox.walls(),
                    self._host.node_lock,
                    stdout.add,
                    stderr.add,
                    stdin=stdin,
                    cwd=self._manifest.cwd,
                    starting=invocation.leaving,
                )
            except TimeoutError:
                raise
            except OSError as error:
                invocation.may_have_left = False
                return _not_started(error)
            codes, code = action.exit_codes, None
            try:
                code = await process.wait()
            finally:
                certain = code in (*codes.success, *codes.business, *codes.not_done)
                if not certain:
                    invocation.lingering += (process.gone(),)
                await process.stop(spare_daemons=certain)
        assert code is not None
        invocation.facts |= {"exit_code": code, "response_ms": round((time.monotonic() - start) * 1000, 3)}
        output = bytes(stdout.data) if stdout.total <= MAX_UPSTREAM_BYTES else None
        said = (output if code in codes.success else bytes(stderr.data).strip() or output) or b""
        # The end of a pipe that overflowed may begin inside a secret.
        if code in codes.success or stderr.total <= _STDERR_BYTES:
            invocation.answer = RawAnswer(said[:MEDIUM_BYTES], len(said), action.encoding)
        if code in codes.success:
            if output and len(output) > MEDIUM_BYTES:
                return Unread(len(output), partial(_success, action, output))
            return _success(action, output)
        hint_if_denied(invocation, (stderr.data + stdout.data[-_STDERR_BYTES:]).decode("latin-1"))
        return _failure(action, code, said)

    async def _environment(self, invocation: Invocation) -> dict[str, str]:
        env = inherited() | _variables(self._manifest, invocation)
        for variable, name in self._manifest.credentials.items():
            secret = env[variable] = await invocation.get_credential(name, None)
            if "\0" in secret:
                raise CredentialError(
                    f"The credential {name} holds a NUL, which no variable can; set it again"
                )
            # A script may print a login's password alone, and only some lines of its errors are passed on.
            parts = (*secret.splitlines(), secret.partition(":")[2])
            invocation.disguises += tuple(part for part in parts if len(part) >= SHORTEST_HIDDEN)
        return env


def describe(manifest: CommandManifest, invocation: Invocation) -> Outgoing:
    action = invocation.action
    assert isinstance(action, CommandAction)
    arguments, stdin = action.input_for(invocation.params)
    line = shlex.join([action.program, *(each.decode(action.encoding) for each in arguments)])
    env = _variables(manifest, invocation) | dict.fromkeys(manifest.credentials, REDACTED)
    return Outgoing("RUN", line, env, stdin.decode(action.encoding) or None)


def _variables(manifest: CommandManifest, invocation: Invocation) -> dict[str, str]:
    return manifest.env | {name.upper(): text for name, text in invocation.trace_headers().items()}


def _missing(manifest: CommandManifest) -> str | None:
    if manifest.cwd and not Path(manifest.cwd).is_dir():
        return "The folder in `cwd` does not exist."
    for action in manifest.actions:
        if located(action.program, manifest.cwd, manifest.env.get("PATH")) is None:
            return f"The program of {action.name} is missing, or is not executable."
    return None


def _not_started(error: OSError) -> Failure:
    message = f"The program could not be started ({error.strerror}): check its path, its mode and `cwd`."
    if isinstance(error, PermissionError):
        message += " If it is in a folder that the sandbox closes, move it or list that in `files`."
    lasting = isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError)
    return Failure("not_done", "upstream_unreachable", message, not lasting)


def _success(action: CommandAction, stdout: bytes | None) -> Success:
    if stdout is None:
        return Success(None, f"the output is larger than {MAX_UPSTREAM_BYTES:,} bytes")
    try:
        text, warnings = tolerant.decode(stdout, action.encoding)
    except tolerant.Undecodable as error:
        return Success(None, f"the output is {error}")
    if action.stdout == "json":
        return tolerant.json_or_text(text.strip() or "null", action, warnings)
    return Success(text.rstrip("\r\n"), size=len(stdout), warnings=warnings)


def _failure(action: CommandAction, code: int, output: bytes) -> Failure:
    said, details = _last_lines(output, action.encoding), {"exit_code": code}
    how = f"The program ended with {f'exit code {code}' if code >= 0 else f'signal {-code}'}"
    message = f"{how}: {said}" if said else f"{how}."
    if code in action.exit_codes.business:
        return Failure("business", "upstream_rejected", said or message, details=details)
    if code in action.exit_codes.not_done:
        return Failure("not_done", "upstream_error", message, True, details=details)
    return Failure("maybe_done", "upstream_error", message, details=details)


def _last_lines(output: bytes, encoding: str) -> str:
    """Whole lines, so that a secret in them is still found."""
    text = tolerant.quotable(output.decode(encoding, "replace").strip())
    if len(text) <= _LAST_WORDS:
        return text
    _, broke, rest = text[-_LAST_WORDS:].partition("\n")
    return rest if broke else text.rpartition("\n")[2]
