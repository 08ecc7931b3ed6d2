"""Turns an action's params into a run of its program, and the program's end into an outcome."""

import asyncio
import os
import shlex
import time
from contextlib import AsyncExitStack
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
    SavedAnswer,
    Success,
    Unread,
    UnusableAnswer,
)
from agent_reach.connectors.command.arguments import InvalidArguments
from agent_reach.connectors.command.files import input_with, labels_of, placed
from agent_reach.connectors.command.manifest import CommandAction, CommandManifest
from agent_reach.connectors.command.output import Output, Tail
from agent_reach.connectors.keeping import kept
from agent_reach.connectors.login import SHORTEST_HIDDEN
from agent_reach.connectors.programs import all_located, hint_if_denied, located
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.files.file import FileRefused
from agent_reach.net.folders import guarded_folder
from agent_reach.net.process import ChildProcess, inherited
from agent_reach.net.walls import Sandbox
from agent_reach.protocol.jsonio import LARGE_BYTES, MEDIUM_BYTES

_LAST_WORDS = 800
_STDERR_BYTES = 64 * 1024
_AS_FILE = "`response.file: true` would give it as a file"


class CommandConnector:
    def __init__(self, manifest: CommandManifest, host: Host) -> None:
        self._manifest, self._host = manifest, host
        self._scratch = host.off_limits.files.scratch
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
        stdout, stderr = Output(action, self._scratch), Tail(_STDERR_BYTES)
        try:
            async with self._turns, AsyncExitStack() as given:
                code = await self._run(action, invocation, given, stdout, stderr)
                if (size := len(stdout.data)) > LARGE_BYTES and code in action.exit_codes.success:
                    invocation.answered()
                    # Within the turn, as programs can print faster than their output is read.
                    await invocation.make_room(size, size)
            if isinstance(code, Failure):
                return code
            return await _outcome_of(action, invocation, code, stdout, stderr)
        except InvalidArguments as problem:
            return Failure("business", "invalid_params", str(problem))
        finally:
            await stdout.close()

    async def _run(
        self,
        action: CommandAction,
        invocation: Invocation,
        given: AsyncExitStack,
        stdout: Output,
        stderr: Tail,
    ) -> int | Failure:
        """Gives the exit code. The program's files last until `given` is left."""
        folder = None
        try:
            if references := action.file_references(invocation.params):
                folder = await given.enter_async_context(guarded_folder(self._scratch))
            paths = {
                each: await placed(invocation.files, each, folder, action.encoding)
                for each in references
                if folder
            }
            arguments, stdin = input_with(action, invocation.params, paths)
            env, start = await self._environment(invocation), time.monotonic()
            process = ChildProcess(
                [os.fsencode(action.program), *arguments],
                env,
                await self._sandbox.walls(),
                self._host.node_lock,
                stdout.add,
                stderr.add,
                stdin=stdin,
                folder=folder,
                cwd=self._manifest.cwd,
                starting=invocation.leaving,
            )
        except TimeoutError:
            raise
        except OSError as error:
            invocation.may_have_left = False
            return _not_started(error)
        stdout.pause_until = process.pause_until
        codes, code = action.exit_codes, None
        try:
            code = await process.wait()
        finally:
            certain = code in (*codes.success, *codes.business, *codes.not_done)
            if not certain:
                invocation.lingering += (process.gone(),)
            elif folder or stdout.start is not None:
                invocation.answered()
            await process.stop(spare_daemons=certain)
        assert code is not None
        invocation.facts |= {"exit_code": code, "response_ms": round((time.monotonic() - start) * 1000, 3)}
        return code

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


async def read_saved(
    manifest: CommandManifest, invocation: Invocation, saved: SavedAnswer
) -> Outcome | Unread:
    """What the program prints, with its exit code as the status."""
    action = invocation.action
    assert isinstance(action, CommandAction)
    code = action.exit_codes.success[0] if saved.status is None else saved.status
    if not isinstance(code, int):
        raise UnusableAnswer("a program's status is its exit code; write a number")
    stdout = Output(action, None)
    try:
        action.input_for(invocation.params)
        stdout.add(saved.body)
        return await _outcome_of(action, invocation, code, stdout, Tail(_STDERR_BYTES))
    except InvalidArguments as problem:
        return Failure("business", "invalid_params", str(problem))
    finally:
        await stdout.close()


async def _outcome_of(
    action: CommandAction, invocation: Invocation, code: int, stdout: Output, stderr: Tail
) -> Outcome | Unread:
    if code in action.exit_codes.success and stdout.is_file() and not _says_no(invocation, stdout):
        return await _as_file(action, invocation, stdout)
    codes = action.exit_codes
    output = bytes(stdout.data) if stdout.total == len(stdout.data) else None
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


def _says_no(invocation: Invocation, stdout: Output) -> bool:
    """Whether it printed, in place of its file, what `error_when` takes for a refusal."""
    assert isinstance(invocation.action, CommandAction)
    if invocation.judge is None or stdout.total > MEDIUM_BYTES:
        return False
    judged = invocation.judge(_success(invocation.action, bytes(stdout.data)))
    return isinstance(judged, Failure) and judged.certainty == "business"


async def _as_file(action: CommandAction, invocation: Invocation, stdout: Output) -> Success:
    invocation.answered()
    if problem := await stdout.problem():
        return Success(None, problem, is_file=True)
    labels = labels_of(action, invocation.params, stdout.start or b"")
    file = await kept(invocation, *labels, stdout.chunks(), stdout.total)
    if isinstance(file, FileRefused):
        return Success(None, file.why, is_file=True)
    return Success(file.as_data(), is_file=True)


def _success(action: CommandAction, stdout: bytes | None) -> Success:
    if stdout is None:
        return Success(None, f"the output is larger than {MAX_UPSTREAM_BYTES:,} bytes; {_AS_FILE}")
    try:
        text, warnings = tolerant.decode(stdout, action.encoding)
    except tolerant.Undecodable as error:
        return Success(None, f"the output is {error}; {_AS_FILE}")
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
