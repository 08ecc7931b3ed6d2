"""The examples of docs/reference/node.md pass the type checker, and run against a real gateway."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from agent_reach import CALL_BUDGET_INSTRUCTION
from tests.support.gateway import action
from tests.support.services import free_port, program
from tests.support.upstream import answer

HERE = Path(__file__).parent
EXAMPLES = re.findall(r"```[jt]s\n(.*?)```", (HERE.parents[1] / "docs/reference/node.md").read_text(), re.S)


def tsc(folder, *arguments):
    options = "--strict --module node16 --target es2022 --lib es2023 --types node"
    command = [program("node"), HERE / "node_modules/.bin/tsc", *options.split(), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_declarations_are_sound_and_serve_commonjs(project):
    (project / "required.cts").write_text(
        'import sdk = require("agent-reach-sdk");\nsdk.stringify(1n).length;'
    )
    tsc(project, "--noEmit", "required.cts")


@pytest.fixture(scope="module")
def compiled(project):
    folder = project / "examples"
    folder.mkdir()
    for number, example in enumerate(EXAMPLES):
        (folder / f"{number}.ts").write_text(example)
    shutil.copy(HERE / "typed.ts", folder)
    # The providers' own declarations name packages that they do not install.
    tsc(folder, "--skipLibCheck", *folder.iterdir())
    return [(folder / f"{number}.js").read_text() for number in range(len(EXAMPLES))]


def completion(**message):
    return {"choices": [{"message": {"role": "assistant", **message}}]}


async def test_the_examples_run(compiled, node, shop, upstream):
    call, repeat, slow, loop, receiver, files = (
        each.replace('"shop"', f'"{shop.name}"') for each in compiled
    )
    await shop.register(action("ticket.create", retry={"max": 0}), action("report.export"))
    ticket = {"id": "T-9"}
    upstream.on("/ticket.create", ticket, answer({}, 429, {"Retry-After": "0"}), ticket)
    assert await node.output(call) == "{ id: 'T-9' }\n"
    assert await node.output(repeat) == "success\n"
    assert await node.output(files) == "text/csv 16\n"
    assert await node.output(slow) == "success\nsuccess\n"

    function = {"name": "ticket__create", "arguments": '{"title": "Fire"}'}
    asking = completion(tool_calls=[{"id": "c1", "type": "function", "function": function}])
    upstream.on("/chat/completions", asking, completion(content="It is T-9."))
    model = {"OPENAI_BASE_URL": upstream.url, "OPENAI_API_KEY": "none", "MODEL": "scripted"}
    assert await node.output(loop, **model) == "It is T-9.\n"
    system, *_, result = upstream.at("/chat/completions")[1].json["messages"]
    assert (system["content"], json.loads(result["content"])["data"]) == (CALL_BUDGET_INSTRUCTION, ticket)
    assert len(upstream.at("/ticket.create")) == 4

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    app = await shop.new_app("*", callback_origins=[url])
    server = await node.start(receiver.replace("9000", str(port)), WEBHOOK_SECRET=app["webhook_secret"])
    assert await server.stdout.readline() == b"Listening\n"
    async with shop.http.post(url, json={}) as unsigned:
        assert unsigned.status == 400
    await shop.invoke("ticket.create", app=app, mode="async", callback_url=url)
    assert await server.stdout.readline() == b"SUCCEEDED { id: 'T-9' }\n"
