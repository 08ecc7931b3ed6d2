import asyncio
import json
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.connectors.command.arguments import InvalidArguments, arguments_of
from tests.connectors.last_step import assert_checked_in_last_step, opened
from tests.connectors.manuals import action, documented, health, register
from tests.support.gateway import AdminRefused
from tests.support.trace_context import CONTEXT, STATE
from tests.support.traces import attempt_of
from tests.support.upstream import eventually


def sh(script, *arguments):
    return ["sh", "-c", script, "sh", *map(str, arguments)]


async def offer(shop, *actions, **keys):
    await register(shop, {"kind": "command", "actions": actions, **keys})


async def test_a_large_output_keeps_its_turn_until_there_is_room_for_it():
    """Or outputs would pile up in memory, as fast as programs can print them."""
    document = {"kind": "command", "max_processes": 1}
    document["actions"] = [action("print", run=sh("yes | head -c 200000"))]
    async with opened(document, {}) as (connector, invocation):
        held = []

        async def make_room(size, whole):
            held.append((size, connector._turns.locked()))
            return size

        invocation.make_room = make_room
        assert (await connector.call(invocation)).size == 200_000
    assert held == [(200_000, True)]


async def test_a_write_that_prints_much_is_a_success(shop):
    await offer(shop, action("print", run=sh("yes | head -c 200000"), effect="write"))
    reply = await shop.invoke("print")
    assert (reply.status, reply.truncated) == ("success", True)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_the_documented_manifest(shop, tmp_path):
    program = tmp_path / "reserve"
    program.write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys\n"
        "if sys.argv[1] == 'none':\n"
        "    print('库存不足', os.environ['ERP_PASSWORD'], file=sys.stderr); sys.exit(3)\n"
        "print(json.dumps(sys.argv[1:]))"
    )
    program.chmod(0o755)
    manifest = documented("command")
    manifest["actions"][0]["run"][0] = str(program)
    await shop.credential("erp-password", "open-sesame")
    await register(shop, manifest)

    odd = "绿茶 $(date); '*' {count}\n"
    assert (await shop.invoke("stock.reserve", {"sku": odd, "count": -2})).data == [odd, "--count=-2"]
    reply = await shop.invoke("stock.reserve", {"sku": "a", "count": 1, "note": ""})
    assert reply.data == ["a", "--count=1", "--note", ""]
    reply = await shop.invoke("stock.reserve", {"sku": "none", "count": 1})
    assert (reply.status, reply.error.details) == ("business_error", {"exit_code": 3})
    assert "库存不足" in reply.error.message and "open-sesame" not in reply.error.message
    attempt = await attempt_of(shop, reply)
    assert attempt["request"]["address"] == f"{program} none --count=1"
    assert attempt["request"]["headers"]["ERP_PASSWORD"] == "[redacted]"
    assert attempt["answer"]["body"] == "库存不足 [redacted]"
    for sku in ("--all", "a\0b", "a" * 100_000):
        assert (await shop.invoke("stock.reserve", {"sku": sku, "count": 1})).error.code == "invalid_params"


def test_lists_groups_and_braces():
    template = ["p", ["-n", "{n}"], "{{n}}", "{print $1}", "{flag}", "--", "{files}"]
    filled = arguments_of(template, {"flag": True, "files": ["-a", 2]}, "utf-8")
    assert filled == [b"{n}", b"{print $1}", b"true", b"--", b"-a", b"2"]
    with pytest.raises(InvalidArguments, match="flag is needed"):
        arguments_of(template, {"files": ["a"]}, "utf-8")


@settings(derandomize=True, deadline=None)
@given(*[st.text("-a {}", max_size=3)] * 2, st.lists(st.text("-a", max_size=2) | st.integers(), min_size=1))
def test_no_value_becomes_an_option(a, b, items):
    values = [a + b, *map(str, items)]
    try:
        filled = arguments_of(["p", "{a}{b}", "{items}"], {"a": a, "b": b, "items": items}, "utf-8")
    except InvalidArguments:
        assert any(value.startswith("-") for value in values)
    else:
        assert filled == [value.encode() for value in values]
        assert not any(each.startswith(b"-") for each in filled)


async def test_the_environment_is_clean_and_the_folder_is_removed(shop):
    await offer(shop, action("env", run=["env"]), env={"MODE": "批量"})
    reply = await shop.invoke("env")
    env = dict(line.split("=", 1) for line in reply.data.splitlines())
    assert env.keys() - {"TZ"} == {"PATH", "LANG", "HOME", "TMPDIR", "TRACEPARENT", "MODE"}
    assert env["MODE"] == "批量" and reply.trace_id in env["TRACEPARENT"]
    await eventually(lambda: not Path(env["HOME"]).exists())
    traced = await shop.invoke("env", headers=CONTEXT, allow_duplicate=True)
    assert f"TRACESTATE={STATE}" in traced.data.splitlines()


async def test_input_and_output_in_a_declared_encoding(shop, tmp_path):
    keep = action("keep", "text", run=sh('printf %s "$1" > arg; tee in', "{text}"), stdin="params.text")
    echo = action("echo", "a", run=["cat"], stdin="params", stdout="json")
    await offer(shop, keep | {"encoding": "gbk"}, echo, cwd=str(tmp_path))
    assert (await shop.invoke("keep", {"text": "发票"})).data == "发票"
    assert (tmp_path / "in").read_bytes() == (tmp_path / "arg").read_bytes() == "发票".encode("gbk")
    assert (await shop.invoke("keep", {"text": "😀"})).error.code == "invalid_params"
    assert (await shop.invoke("echo", {"a": [1, "二"]})).data == {"a": [1, "二"]}


async def test_a_failure_has_the_last_lines_and_only_a_listed_code_runs_again(shop, tmp_path):
    run = sh('echo >> "$1"; seq 9999 >&2; echo why >&2; exit $1', "{code}")
    codes = {"success": [0, 1], "not_done": [75]}
    await offer(shop, action("end", "code", run=run, exit_codes=codes), cwd=str(tmp_path))
    for code, runs in [(1, 1), (75, 2), (9, 1)]:
        reply = await shop.invoke("end", {"code": code})
        assert len((tmp_path / str(code)).read_text()) == runs
        assert reply.ok if code == 1 else "9999\nwhy" in reply.error.message


@pytest.mark.parametrize("script", ["echo nope", r"printf '\377\0'", "head -c 17000000 /dev/zero"])
async def test_a_read_fails_on_output_that_it_cannot_use(shop, script):
    keys = {"run": sh(script), "stdout": "json", "output_schema": {"type": "object"}}
    await offer(shop, action("read", effect="read", **keys))
    assert (await shop.invoke("read")).error.code == "invalid_result"


async def test_one_odd_character_does_not_lose_the_output(shop):
    await offer(shop, action("say", "it", run=["printf", "{it}"], stdout="json"))
    for printed, data in [
        (r'{"a": "x\\ud83d", "n": 1}', {"a": "x\ufffd", "n": 1}),
        ("[NaN, 1]", [None, 1]),
        (r'["caf\351"]', ["caf\ufffd"]),
        ("Done", "Done"),
    ]:
        reply = await shop.invoke("say", {"it": printed})
        assert (reply.data, len(reply.warnings)) == (data, 1)


async def test_an_action_takes_its_connectors_encoding(shop):
    run = ["printf", r"\267\242\306\261"]
    await offer(shop, action("a", run=run), action("b", run=run, encoding="cp1252"), encoding="gbk")
    assert [(await shop.invoke(name)).data for name in "ab"] == ["发票", "·¢Æ±"]


@pytest.mark.parametrize(("ending", "status"), [("wait", "unknown"), ("exit", "success")])
async def test_the_whole_group_ends_with_the_call(shop, tmp_path, ending, status):
    run = sh(f"trap '' TERM; sleep 60 & echo [$$, $!] > pids; {ending}")
    await offer(shop, action("run", run=run, timeout=1.5), cwd=str(tmp_path))
    assert (await shop.invoke("run")).status == status
    leader, child = json.loads((tmp_path / "pids").read_text())
    assert not psutil.pid_exists(leader)
    await eventually(lambda: is_gone(child), within=10)


async def test_the_health_check_looks_for_the_programs(shop, tmp_path):
    (tmp_path / "job").touch()
    await offer(
        shop, action("a", run=["cat"]), action("b", run=["./job"]), cwd=str(tmp_path), health_check={}
    )
    assert await health(shop) == "failed"
    (tmp_path / "job").chmod(0o755)
    assert await health(shop) == "ok"


async def test_mistakes_in_a_manifest_are_named(shop):
    for keys, said in [
        ({"run": "ls -l"}, "must be a list"),
        ({"run": ["{a}"]}, "fixed program"),
        ({"run": ["ls", {"a": None}]}, "in quotes"),
        ({"run": ["ls", "--{a}"]}, "choose the option"),
        ({"run": ["ls", "{b}"]}, "not a param"),
        ({"run": ["env", "/bin/bash", "-ec", "echo {a}"]}, "as code"),
        ({"run": ["./ls"]}, "absolute path"),
        ({"run": ["ls"], "encoding": "utf-16"}, "extends ASCII"),
        ({"run": ["ls"], "exit_codes": {"business": [0]}}, "two meanings"),
    ]:
        with pytest.raises(AdminRefused, match=said):
            await offer(shop, action("run", "a", **keys))


async def test_the_deadline_is_checked_as_the_program_starts(tmp_path):
    add = action("add", run=sh('touch "$1/$$"', tmp_path))
    manifest = {"kind": "command", "actions": [add]}
    await assert_checked_in_last_step(manifest, {}, lambda: len(list(tmp_path.iterdir())))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who holds a pipe")
async def test_a_call_that_is_given_up_lingers_until_what_left_its_group_is_dead(tmp_path):
    note = tmp_path / "pid"
    script = """setsid sh -c 'echo $$ > "$0"; exec sleep 60' "$1" > /dev/null 2>&1 & wait"""
    async with opened({"kind": "command", "actions": [action("a", run=sh(script, note))]}, {}) as (it, given):
        call = asyncio.create_task(it.call(given))
        await eventually(lambda: note.exists() and note.read_text())
        call.cancel()
        await asyncio.wait([call])
        [work] = given.lingering
        await asyncio.wait_for(work, 20)
        assert is_gone(int(note.read_text()))


async def test_large_outputs_beyond_the_room_for_them_wait_and_arrive(shop):
    script = "head -c 13000000 /dev/zero | tr '\\0' x"
    await offer(shop, action("a", run=sh(script), effect="read", response={"select": "length(@)"}))
    replies = await asyncio.gather(*(shop.invoke("a", wait=90) for _ in range(4)))
    assert [reply.data for reply in replies] == [13_000_000] * 4
