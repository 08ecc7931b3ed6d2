"""Connectors come and go while the gateway serves, and a bad one harms only itself."""

import asyncio
import json

import pytest

from tests.support.gateway import AdminRefused, action
from tests.support.upstream import Gate, answer, eventually

MANIFEST = """\
kind: http
name: crm
version: 2.0.0
base_url: http://127.0.0.1:9000
actions:
  - name: find
    description: Finds.
    input_schema: {type: object}
    request: {method: GET, path: /find}
"""


def code(name, body, *, version="1.0.0", attributes="", closing="pass"):
    return f"""\
import os, time
from agent_reach import ActionResult, BaseConnector

class Connector(BaseConnector):
    name = "{name}"
    version = "{version}"
    description = "Does {name}."
    input_schema = {{"type": "object"}}
    {attributes}

    async def execute(self, ctx, params):
        {body}
        return ActionResult.success(data={{"version": self.version}})

    async def close(self):
        {closing}
"""


async def test_a_call_under_way_finishes_on_its_version_retries_included(each_shop, upstream):
    await each_shop.register(action("pay", path="/old", response={"select": "{old: id}"}))
    upstream.on("/old", gate := Gate(answer({}, 429)), {"id": 1})
    under_way = asyncio.create_task(each_shop.invoke("pay", {"n": 1}, idempotency_key="k", wait=30))
    await upstream.arrival()

    strict = {"type": "object", "required": ["m"]}
    await each_shop.register(
        action("pay", path="/new", input_schema=strict, output_schema=strict), version="2.0.0"
    )
    new = await each_shop.invoke("pay", {"m": 2})
    gate.open()
    old = await under_way
    replayed = await each_shop.invoke("pay", {"n": 1}, idempotency_key="k")

    assert (new.status, new.version, old.version, old.data) == ("success", "2.0.0", "1.0.0", {"old": 1})
    assert (replayed.version, replayed.data, replayed.warnings) == ("1.0.0", {"old": 1}, [])
    assert [each.path for each in upstream.received] == ["/old", "/new", "/old"]


BAD_FILES = {
    "not YAML": ("crm.yaml", MANIFEST.replace("/find}", "/find"), r"crm.yaml:\d+"),
    "misspelt key": ("crm.yaml", MANIFEST + "    timeuot: 5\n", r"crm.yaml:10.*timeuot"),
    "invalid schema": (
        "crm.yaml",
        MANIFEST.replace("object", "objekt"),
        r"crm.yaml:8.*not a valid JSON Schema",
    ),
    "changed version": ("crm.yaml", MANIFEST.replace("2.0.0", "1.0.0"), "never changes"),
    "action taken": ("erp.yaml", MANIFEST.replace("crm", "erp"), "crm already has an action find"),
    "syntax error": ("crm.py", code("crm", "def"), r"crm.py:12"),
    "missing import": ("crm.py", "import not_installed\n", r"crm.py:1.*not_installed"),
    "exits on import": ("crm.py", "import os\nos._exit(3)\n", r"crm.py"),
    "one good class of two": (
        "two.py",
        code("good", "") + "Good = Connector\n" + code("find", ""),
        "action find",
    ),
}


@pytest.mark.parametrize(("filename", "text", "cause"), BAD_FILES.values(), ids=BAD_FILES)
async def test_a_bad_file_leaves_what_was_serving(shop, filename, text, cause):
    await shop.register(action("find", "GET"))
    before = await shop.admin("GET", "connectors", tenant=shop.name)

    with pytest.raises(AdminRefused, match=cause) as refused:
        await shop.register_file(filename, text)

    assert refused.value.status in (400, 409)
    assert await shop.admin("GET", "connectors", tenant=shop.name) == before
    assert (await shop.invoke("find")).ok


async def test_the_same_file_registers_twice(each_shop):
    assert await each_shop.register(action("find")) == await each_shop.register(action("find"))


async def test_each_tool_name_runs_its_own_action(shop, upstream):
    await shop.register(action("a_.b"), action("a._b"))
    _, listed = await shop.request("GET", "/v1/tools")

    for tool in listed["tools"]:
        await shop.invoke(tool["name"], allow_duplicate=True)

    assert sorted(each.path for each in upstream.received) == ["/a._b", "/a_.b"]


async def test_code_is_a_read_only_if_all_its_tags_say_so(shop):
    tags = [["a.query", "b.read", "c.get", "d.list", "e.search"], ["a.query", "a.send"], []]
    classes = [
        code(f"c{n}", "", attributes=f"capability_tags = {each}").replace("class Connector", f"class C{n}")
        for n, each in enumerate(tags)
    ]

    registered = await shop.register_file("tags.py", "\n".join(classes))

    assert [each["actions"][0]["effect"] for each in registered["connectors"]] == ["read", "write", "write"]


@pytest.mark.parametrize(
    "fault", ["while True: pass", "time.sleep(600)", "os._exit(1)", "raise RuntimeError('broken')"]
)
async def test_faulty_code_harms_no_other_connector_nor_its_own_next_call(shop, upstream, fault):
    body = f"""if params:
            (await ctx.http.post("{upstream.url}/effect")).release()
            {fault}"""
    await shop.register_file("faulty.py", code("faulty", body))
    await shop.register_file("sound.py", code("sound", ""))
    await shop.register(action("find", "GET"))
    await asyncio.gather(shop.invoke("faulty", wait=30), shop.invoke("sound", wait=30))

    failing = asyncio.create_task(shop.invoke("faulty", {"fail": True}, timeout=1.5, wait=30))
    await upstream.arrival(path="/effect")
    others = [await shop.invoke(name, allow_duplicate=True) for name in ("sound", "find")]
    failed = await failing
    following = await shop.invoke("faulty", allow_duplicate=True, wait=30)

    assert [reply.status for reply in (*others, failed, following)] == [
        "success",
        "success",
        "unknown",
        "success",
    ]
    assert len(upstream.at("/effect")) == 1


async def test_replaced_code_is_closed_after_its_last_call(shop, upstream, tmp_path):
    closed = tmp_path / "closed"
    body = f'(await ctx.http.post("{upstream.url}/held")).release()'
    await shop.register_file("job.py", code("job", body, closing=f"os.mkdir({str(closed)!r})"))
    upstream.on("/held", gate := Gate())
    under_way = asyncio.create_task(shop.invoke("job", {"n": 1}, wait=30))
    await upstream.arrival()

    await shop.register_file("job.py", code("job", "", version="2.0.0"))
    new = await shop.invoke("job", {"n": 2}, wait=30)
    assert not closed.exists()
    gate.open()

    assert [new.data["version"], (await under_way).data["version"]] == ["2.0.0", "1.0.0"]
    await eventually(closed.exists)


async def test_what_code_logs_or_raises_has_the_trace_id_and_no_credential(shop):
    await shop.credential("erp", "erp-secret-4f9a")
    body = f"""key = await ctx.get_credential("erp")
        ctx.log.warning("{shop.name} uses " + key)
        raise RuntimeError(key)"""
    await shop.register_file("talker.py", code("talker", body))

    reply = await shop.invoke("talker", wait=30)

    [line] = await eventually(
        lambda: [json.loads(line) for line in shop.gateway.log.splitlines() if f"{shop.name} uses [" in line]
    )
    assert line["trace_id"] == reply.trace_id
    assert "erp-secret-4f9a" not in str([reply, await shop.trace(reply.trace_id), shop.gateway.log])
