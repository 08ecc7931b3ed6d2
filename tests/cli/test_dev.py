"""`connector dev`, as its author sees it."""

import asyncio
import os

from agent_reach.cli.saves import Saves
from tests.support.forked import Forked
from tests.support.upstream import answer, eventually

MANIFEST = """\
kind: http
name: crm
version: 1.0.0
base_url: URL
actions:
  - name: find
    description: ${file:about.txt}
    input_schema: {type: object, properties: {password: {type: string}}}
    request: {method: GET, path: /old}
"""


async def test_saves_mistakes_and_calls_are_printed(shop, upstream, tmp_path):
    file, about, output = tmp_path / "crm.yaml", tmp_path / "about.txt", tmp_path / "out"
    file.write_text(text := MANIFEST.replace("URL", upstream.url))
    about.write_text("Finds.")
    output.touch()
    upstream.on("/new", answer({"why": "no such customer"}, 404))

    async def printed(words, times=1):
        await eventually(lambda: output.read_text().count(words) >= times)

    args = ["connector", "dev", str(file), "--tenant", shop.name, "--app", "agent"]
    with (tmp_path / "err").open("ab") as log:
        dev = Forked(args, os.environ | {"AGENT_REACH_HOME": str(shop.gateway.home)}, log, output)
    try:
        await printed("Serving a draft of crm to agent, `call`: find")
        file.write_text(text + "    timeuot: 5\n")
        await printed("crm.yaml:10: actions[0].timeuot: unknown key")
        assert (await shop.invoke("find", {"password": "hunter2-hunter2"})).ok
        await printed("  success  ")

        (tmp_path / "swap").write_text(text.replace("/old", "/new"))
        (tmp_path / "swap").replace(file)
        await printed("Serving", 2)
        await shop.invoke("find")
        await printed("trace   ")
        about.write_text("Finds a customer.")
        await printed("Serving", 3)
        assert "Finds a customer." in str(await shop.request("GET", "/v1/tools"))
        file.write_text(text + "auth: {type: bearer, credential: missing}\n")
        await printed("Serving", 4)
        await shop.invoke("find")
        await printed("trace   ", 2)
        dev.terminate()
        assert await asyncio.to_thread(dev.wait, 30) == 0
    finally:
        dev.kill()
    said = output.read_text()
    assert f"{upstream.url}/new" in said and "no such customer" in said and "hunter2" not in said
    assert said.count("agent  find") == 3
    assert said.count("request GET") == 1 and f"Nothing was sent to {upstream.url}/old" in said
    assert (await shop.invoke("find")).error.code == "unknown_action"


def test_a_save_in_several_steps_is_one(tmp_path):
    file = tmp_path / "crm.yaml"
    file.write_text("a: 1")
    saves = Saves(file)
    assert not saves.is_due(10)
    file.unlink()
    assert [saves.is_due(now) for now in (11, 11.5)] == [False, False]
    file.write_text("a: 2\n")
    assert not saves.is_due(11.6)
    file.write_text("a: 2\nb: 3\n")
    assert [saves.is_due(now) for now in (11.7, 11.8, 11.9, 13)] == [False, False, True, False]
