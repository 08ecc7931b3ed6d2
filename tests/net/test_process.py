"""Child processes: the node's lock, orphans, and input that comes too late."""

import asyncio
import fcntl
import sys
import time
from contextlib import asynccontextmanager

import psutil
import pytest

from agent_reach.net.process import ChildProcess, inherited
from tests.connectors.mcp_support import running
from tests.support.upstream import eventually

GATEWAY = """
import asyncio, pathlib, sys, time
from agent_reach.net.process import ChildProcess, inherited
async def main(script, folder, seconds):
    until = time.monotonic() + float(seconds) if seconds else None
    lock = pathlib.Path(folder, "lock")
    ChildProcess(["sh", "-c", script], inherited(), lock, bool, stdin=b"", cwd=folder, run_until=until)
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
async def orphan(folder, script, seconds=""):
    """Runs the script under a gateway, and kills that. Gives the process that the script names."""
    (folder / "lock").touch()
    note, env = folder / "pid", inherited() | {"TMPDIR": str(folder)}
    gateway = await asyncio.create_subprocess_exec(
        sys.executable, "-c", GATEWAY, script, folder, seconds, stdout=asyncio.subprocess.PIPE, env=env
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


async def test_an_orphan_may_finish_and_holds_the_lock_until_it_has(tmp_path):
    async with orphan(tmp_path, UNTIL_TOLD, "60"):
        assert not is_free(tmp_path / "lock")
    await eventually(lambda: is_free(tmp_path / "lock"))
    assert (tmp_path / "done").exists()


@pytest.mark.parametrize("seconds", ["", "1"])
async def test_an_orphan_is_killed_at_once_or_at_its_deadline(tmp_path, seconds):
    async with orphan(tmp_path, UNTIL_TOLD, seconds) as (pid, _):
        await eventually(lambda: is_free(tmp_path / "lock") and not running([pid]))
        assert not (tmp_path / "done").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs setsid")
async def test_a_descendant_that_left_the_group_holds_the_lock_alone(tmp_path):
    script = f"exec 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-; setsid sh -c '{UNTIL_TOLD}' & wait"
    async with orphan(tmp_path, script) as (pid, family):
        await eventually(lambda: not running(family))
        assert running([pid]) and not is_free(tmp_path / "lock")
    await eventually(lambda: is_free(tmp_path / "lock"))


async def test_input_that_waits_past_its_deadline_never_arrives_whole(tmp_path):
    heard = bytearray()
    script = "until [ -e go ]; do sleep 0.01; done; cat"
    child = ChildProcess(
        ["sh", "-c", script], inherited(), None, lambda data: not heard.extend(data), cwd=tmp_path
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
    me = psutil.Process()
    before = (me.num_fds(), me.children())
    with pytest.raises(FileNotFoundError):
        ChildProcess([str(tmp_path / "absent")], {}, None, bool)
    assert (me.num_fds(), me.children()) == before
