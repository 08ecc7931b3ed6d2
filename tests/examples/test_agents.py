"""The providers' own packages complete a tool loop, against the scripted model and a real gateway."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from tests.support.examples import EXAMPLES, scripted_model
from tests.support.gateway import action

TICKET = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "ids[]": {"type": "array", "items": {"type": "integer"}}},
    "required": ["title"],
}


@pytest.mark.parametrize("example", ["openai_chat", "openai_responses", "anthropic_messages"])
async def test_an_agent_calls_two_tools_and_corrects_a_mistake(example, shop, upstream):
    await shop.register(action("ticket.create", input_schema=TICKET), action("ticket.list", "GET"))
    upstream.on("/ticket.create", {"id": "T-9"})
    ids = "ids" if example == "anthropic_messages" else "ids[]"
    mistaken = [("ticket__list", {}), ("ticket__create", {ids: None})]
    with scripted_model(mistaken, [("ticket__create", {"title": "打印机着火", ids: [4]})]) as model:
        env = os.environ | model.env | {"MODEL": "scripted", "TENANT": shop.name, "no_proxy": "127.0.0.1"}
        env |= {f"AGENT_REACH_{name.upper()}": shop.app[name] for name in ("app_id", "app_secret")}
        env["AGENT_REACH_URL"] = shop.gateway.url
        command = [sys.executable, EXAMPLES / f"{example}.py", "Open a ticket"]
        done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    listed, refused, created = map(json.loads, done.stdout.splitlines()[1:])
    assert (listed["status"], refused["error"]["code"]) == ("success", "invalid_params")
    assert created == {"status": "success", "data": {"id": "T-9"}}
    assert [each.json for each in upstream.at("/ticket.create")] == [{"title": "打印机着火", "ids[]": [4]}]
    assert len(model.requests) == 3


def test_the_loop_in_the_docs_is_the_example():
    [loop] = re.findall(
        r"```python\n(.*?)```", (EXAMPLES.parent / "docs/reference/models.md").read_text(), re.S
    )
    assert loop in (EXAMPLES / "openai_chat.py").read_text()
