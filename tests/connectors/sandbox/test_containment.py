import asyncio
import pathlib
import sys

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.connectors.base import Host, Success
from agent_reach.connectors.sandbox import frames
from agent_reach.connectors.sandbox import process as sandbox_process
from agent_reach.net.addresses import OffLimits
from agent_reach.net.private_files import PrivateFiles


async def until(condition):
    async with asyncio.timeout(15):
        while not condition():
            await asyncio.sleep(0.01)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def append(path):
    return f"with open({str(path)!r}, 'a') as file: file.write('x')\n"


async def test_a_read_that_overruns_is_cancelled_and_the_child_lives_on(open_connector):
    probe = await open_connector('effect = "read"')
    pid = await probe.pid()
    invocation = probe.invocation("try: await asyncio.sleep(60)\nfinally: self.cancelled = True", timeout=0.3)
    with pytest.raises(TimeoutError):
        await probe.call(invocation)
    assert invocation.may_have_left
    assert await probe.run("return ok([self.cancelled, os.getpid()])") == Success([True, pid])


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "time.sleep(600)",
        "while True: print('x' * 99)",
        "while 1: os.write(1, b'x\\n' * 999)",
    ],
)
async def test_a_stuck_child_is_killed_with_its_group_and_harms_nobody(open_connector, logs, code):
    probe, other = await open_connector(), await open_connector()
    helper = "import subprocess; return ok([os.getpid(), subprocess.Popen(['sleep', '60']).pid])"
    pids, other_pid = (await probe.run(helper)).data, await other.pid()
    stuck = asyncio.create_task(probe.run(code, timeout=0.5))
    assert await other.pid() == other_pid
    with pytest.raises(TimeoutError):
        await stuck
    assert await probe.pid() != pids[0]
    await until(lambda: all(map(gone, pids)))
    assert len(logs) < 30_000


@pytest.mark.parametrize(
    "code",
    [
        "os._exit(3)",
        "os.abort()",
        "if os.fork(): os._exit(3)\ntime.sleep(60)",
        "self.leak = []\nwhile True: self.leak.append(bytes(2**24))",
        "self.leak = []\nwhile True: self.leak.append(os.dup(0))",
        "os.write(int(sys.orig_argv[-2]), b'\\xff' * 64); await asyncio.sleep(60)",
    ],
)
async def test_after_a_crash_or_a_leak_the_next_call_works(probe, code):
    pid = await probe.pid()
    assert (await probe.run(code)).certainty == "maybe_done"
    assert await probe.pid() != pid
    await until(lambda: gone(pid))


async def test_a_write_queued_behind_a_crash_runs_once_in_the_next_child(probe, tmp_path):
    await probe.pid()
    crash, write = await asyncio.gather(
        probe.run("os._exit(1)"), probe.run(append(tmp_path / "n") + "return ok()")
    )
    assert (crash.code, write) == ("connector_crashed", Success(None))
    assert (tmp_path / "n").read_text() == "x"


async def test_a_result_is_not_lost_to_the_crash_that_follows_it(probe):
    await probe.pid()
    write, _ = await asyncio.gather(probe.run("return ok(1)"), probe.run("os._exit(1)"))
    assert write == Success(1)


async def test_a_blocking_write_finishes_and_the_write_behind_it_runs_once_elsewhere(probe, tmp_path):
    pid, count = await probe.pid(), tmp_path / "n"
    blocking = f"while not os.path.exists({str(count)!r}): time.sleep(0.01)\nreturn ok(os.getpid())"
    first, second = await asyncio.gather(
        probe.run(blocking), probe.run(append(count) + "return ok(os.getpid())")
    )
    assert first.data == pid != second.data
    await probe.connector.close()
    assert count.read_text() == "x"


async def test_a_write_that_times_out_in_the_queue_has_not_left_and_never_runs(probe, tmp_path):
    await probe.pid()
    blocking = asyncio.create_task(probe.run("time.sleep(0.8); return ok()"))
    await asyncio.sleep(0)
    queued = probe.invocation(append(tmp_path / "n"), timeout=0.2)
    [outcome] = await asyncio.gather(probe.call(queued), return_exceptions=True)
    assert isinstance(outcome, TimeoutError) or outcome.certainty == "not_done"
    assert not queued.may_have_left
    assert await blocking == Success(None)
    await probe.connector.close()
    assert not (tmp_path / "n").exists()


async def test_every_write_runs_once_however_the_children_block(probe, tmp_path):
    code = "time.sleep(params['pause'])\nwith open(params['path'], 'a') as f: f.write('x')\nreturn ok()"
    calls = [probe.run(code, pause=0.6 * (n % 12 == 0), path=str(tmp_path / str(n))) for n in range(60)]
    assert await asyncio.gather(*calls) == [Success(None)] * 60
    await probe.connector.close()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["x"] * 60


async def test_nothing_has_left_while_the_child_starts_or_when_it_cannot(open_connector, tmp_path):
    probe = await open_connector(f"assert not os.path.exists({str(tmp_path / 'down')!r}), 'it is down'")
    (tmp_path / "down").touch()
    early = probe.invocation(timeout=0.02)
    with pytest.raises(TimeoutError):
        await probe.call(early)
    assert not early.may_have_left
    outcome = await probe.run()
    assert outcome.certainty == "not_done"
    assert "probe.py:14: AssertionError: it is down" in outcome.message
    (tmp_path / "down").unlink()
    assert await probe.run("return ok(1)") == Success(1)


async def test_an_idle_child_is_closed_and_the_next_call_starts_another(
    open_connector, monkeypatch, tmp_path
):
    monkeypatch.setattr(sandbox_process, "IDLE", 0.2)
    probe = await open_connector("async def close(self):\n    " + append(tmp_path / "closed"))
    pid = await probe.pid()
    await until(lambda: gone(pid))
    assert (tmp_path / "closed").read_text() == "x"
    assert await probe.pid() != pid


async def test_close_is_bounded_and_leaves_nothing(open_connector, monkeypatch):
    monkeypatch.setattr(sandbox_process, "CLOSING", 0.3)
    probe = await open_connector("def close(self):\n    while True: pass")
    descriptors = psutil.Process().num_fds()
    pid, folder = (await probe.run("return ok([os.getpid(), os.getcwd()])")).data
    await probe.connector.close()
    assert not psutil.pid_exists(pid)
    assert not pathlib.Path(folder).exists()
    assert psutil.Process().num_fds() <= descriptors
    assert (await probe.run()).certainty == "not_done"


async def test_a_child_spinning_in_native_code_dies_with_the_gateway(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    note = tmp_path / "pids"
    spin = f"""
        import subprocess
        helper = subprocess.Popen(["sleep", "60"])
        with open({str(note)!r}, "w") as f: f.write(f"{{os.getpid()}} {{helper.pid}}")
        sum(range(10**10))
    """
    gateway = f"""
import runpy, uvloop
helpers = runpy.run_path({str(pathlib.Path(__file__).with_name("conftest.py"))!r})
async def main():
    [manifest] = await helpers["describe_file"](helpers["HEAD"], "probe.py", helpers["OffLimits"].none())
    await helpers["Opened"](manifest).run({spin!r})
uvloop.run(main())
"""
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", gateway)
    try:
        await until(lambda: note.exists() and note.read_text())
    finally:
        process.kill()
        await process.wait()
    await until(lambda: all(gone(int(pid)) for pid in note.read_text().split()))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=40), max_size=5), st.integers(1, 50), st.binary(max_size=30))
def test_frames_survive_any_split_and_a_junk_head_is_only_ever_a_bad_frame(bodies, step, junk):
    sent = [(frames.Succeeded(number), body) for number, body in enumerate(bodies)]
    stream, unpacker = b"".join(frames.pack(*frame) for frame in sent), frames.Unpacker(frames.FromChild)
    assert [
        got for at in range(0, len(stream), step) for got in unpacker.feed(stream[at : at + step])
    ] == sent
    with pytest.raises(frames.BadFrame):
        list(unpacker.feed(len(junk).to_bytes(4, sys.byteorder) + bytes(4) + junk))


def test_a_cut_never_leaves_half_a_secret():
    assert "sk-" not in frames.fit("字" * (frames.MAX_TEXT - 20) + "sk-" + "a" * 40)


FOR_EVER = "def work():\n    while True: time.sleep(0.01)\n"


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.to_thread(work)",
        "await asyncio.wait_for(asyncio.to_thread(work), 0.01)",
        "import threading; threading.Thread(target=work).start(); raise OSError",
        "import subprocess; self.program = subprocess.Popen(['sleep', '60']); raise OSError",
        "self.task = asyncio.create_task(asyncio.sleep(60))\n"
        "return ActionResult.fail(status_code=504, message='?')",
    ],
)
async def test_a_write_in_doubt_whose_work_goes_on_lingers_until_its_child_is_replaced(probe, code):
    pid, invocation = await probe.pid(), probe.invocation(FOR_EVER + code, timeout=1)
    await asyncio.gather(probe.call(invocation), return_exceptions=True)
    [work] = invocation.lingering
    await asyncio.wait_for(work, 20)
    assert gone(pid)
    assert await probe.pid() != pid


async def test_a_write_that_raises_and_leaves_nothing_running_keeps_its_child(probe):
    pid, invocation = await probe.pid(), probe.invocation("await asyncio.to_thread(int); raise OSError")
    assert (await probe.call(invocation)).certainty == "maybe_done"
    assert (invocation.lingering, await probe.pid()) == ((), pid)


@pytest.mark.parametrize(
    "code",
    [
        "time.sleep(ctx.time_left); await ctx.http.delete(params['url'])",
        # The freeze falls between the request's own step and the task that writes its body.
        "asyncio.get_running_loop().call_soon(time.sleep, ctx.time_left)\n"
        "await ctx.http.post(params['url'], data='x')",
    ],
)
async def test_ctx_http_sends_nothing_for_a_write_whose_time_is_up(probe, upstream, code):
    url, seen = upstream
    await probe.run("await (await ctx.http.get(params['url'])).read(); return ok()", url=url)
    # With no timer, as when the gateway is frozen too.
    outcome = await probe.connector.call(probe.invocation(code, timeout=0.5, url=url))
    assert "time was up" in outcome.message
    assert [request.method for request in seen] == ["GET"]


async def test_work_behind_a_write_that_has_answered_may_use_ctx_http_later(probe, upstream):
    url, seen = upstream
    await probe.run("ctx.http; return ok()")
    later = (
        "async def later(): await asyncio.sleep(ctx.time_left + 0.1); await ctx.http.post(params['url'])\n"
    )
    await probe.run(later + "self.task = asyncio.create_task(later()); return ok()", timeout=1, url=url)
    await until(lambda: seen)


async def test_a_child_holds_the_nodes_lock(open_connector, tmp_path):
    (lock := tmp_path / "node.lock").touch()
    probe = await open_connector(
        host=Host("shop", node_lock=lock, off_limits=OffLimits((), (), PrivateFiles(tmp_path)))
    )
    assert str(lock) in [file.path for file in psutil.Process(await probe.pid()).open_files()]
