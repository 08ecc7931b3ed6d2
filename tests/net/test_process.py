"""Child processes: the node's lock, orphans, and input that comes too late."""

import asyncio
import fcntl
import sys
import time
from contextlib import asynccontextmanager

import psutil
import pytest

from agent_reach.net.private_files import PrivateFiles
from agent_reach.net.process import ChildProcess, inherited
from agent_reach.net.walls import Sandbox
from tests.connectors.mcp_support import running
from tests.support.upstream import eventually

GATEWAY = """
import asyncio, pathlib, sys
from agent_reach.net.private_files import PrivateFiles
from agent_reach.net.process import ChildProcess, inherited
from agent_reach.net.walls import Sandbox
async def main(script, folder):
    lock, walls = pathlib.Path(folder, "lock"), await Sandbox(PrivateFiles()).walls()
    ChildProcess(["sh", "-c", script], inherited(), walls, lock, bool, stdin=b"", cwd=folder)
    print(flush=True)
    await asyncio.sleep(60)
asyncio.run(main(*sys.argv[1:]))
"""
UNTIL_TOLD = "echo $$ > pid; for _ in $(seq 600); do [ -e go ] && break; sleep 0.05; done; touch done"


def is_free(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@asynccontextmanager
async def orphan(folder, script):
    """Runs the script under a gateway, and kills that. Gives the process that the script names."""
    (folder / "lock").touch()
    note, env = folder / "pid", inherited() | {"TMPDIR": str(folder)}
    gateway = await asyncio.create_subprocess_exec(
        sys.executable, "-c", GATEWAY, script, folder, stdout=asyncio.subprocess.PIPE, env=env
    )
    try:
        await gateway.stdout.readline()
        await eventually(lambda: note.exists() and note.read_text())
        family = [child.pid for child in psutil.Process(gateway.pid).children()]
    finally:
        gateway.kill()
        await gateway.wait()
    try:
        yield int(note.read_text()), family
    finally:
        (folder / "go").touch()


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
@pytest.mark.parametrize(
    "script",
    [
        UNTIL_TOLD,
        f"setsid env -i sh -c '{UNTIL_TOLD}' & wait",
        f"{sys.executable} -IS -c 'import subprocess, sys; subprocess.run(sys.argv[1:])' "
        f"setsid sh -c '{UNTIL_TOLD}'",
    ],
    ids=["itself", "with no environment", "with no descriptors"],
)
async def test_a_program_and_its_descendants_die_with_the_gateway(tmp_path, script):
    async with orphan(tmp_path, script) as (pid, _):
        await eventually(lambda: is_free(tmp_path / "lock") and not running([pid]), within=10)
        assert not (tmp_path / "done").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
async def test_a_descendant_that_is_not_found_holds_the_lock_alone(tmp_path):
    # The tether is the last of its descriptors.
    script = f"setsid env -i bash -c 'exec 101>&-; {UNTIL_TOLD}' & wait"
    async with orphan(tmp_path, script) as (pid, family):
        await eventually(lambda: not running(family))
        assert running([pid]) and not is_free(tmp_path / "lock")
    await eventually(lambda: is_free(tmp_path / "lock"))


async def test_input_that_waits_past_its_deadline_never_arrives_whole(tmp_path):
    heard = bytearray()
    script = "until [ -e go ]; do sleep 0.01; done; cat"
    walls = await Sandbox(PrivateFiles()).walls()
    child = ChildProcess(
        ["sh", "-c", script], inherited(), walls, None, lambda data: not heard.extend(data), cwd=tmp_path
    )
    deadline = time.monotonic() + 0.2
    child.write(b"x" * 2_000_000 + b"\n", deadline)
    child.write(b"late\n", deadline)
    child.write(b"timeless\n")
    await asyncio.sleep(0.21)
    (tmp_path / "go").touch()
    await eventually(lambda: heard.endswith(b"timeless\n"))
    await child.stop()
    await child.gone()
    assert heard.lstrip(b"x") == b"\0\ntimeless\n"


async def test_a_start_that_fails_leaves_nothing(tmp_path):
    me, walls = psutil.Process(), await Sandbox(PrivateFiles()).walls()
    before = (me.num_fds(), me.children())
    with pytest.raises(FileNotFoundError):
        ChildProcess([str(tmp_path / "absent")], {}, walls, None, bool)
    assert (me.num_fds(), me.children()) == before
