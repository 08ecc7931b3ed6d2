"""The agent on LangGraph pauses for a person and goes on in other processes, against a real gateway."""

import asyncio
import json
import os
import subprocess
import sys

from tests.support.examples import EXAMPLES, scripted_model
from tests.support.gateway import action

MAIL = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
RULE = {"name": "strangers", "actions": ["mail.send"], "after": ["inbox.*"], "unless_known": "params.to"}


async def test_each_write_is_done_once_though_its_node_runs_three_times(shop, upstream, tmp_path):
    # With no window for duplicates, only the agent's keys keep a write from being repeated.
    await shop.register(
        action("inbox.read", "GET"), action("mail.send", input_schema=MAIL, duplicate_window=0)
    )
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": [RULE | {"then": "approve"}]})
    upstream.on("/mail.send", lambda received: {"sent": received.json["to"]})
    ann, bob, eve = "ann@example.com", "bob@example.org", "eve@example.net"
    first = [("inbox__read", {}), ("mail__send", '{"to": nobody}')]
    with scripted_model(first, [("mail__send", {"to": to}) for to in (ann, bob, eve)]) as model:
        env = os.environ | model.env | {"MODEL": "scripted", "TENANT": shop.name, "no_proxy": "127.0.0.1"}
        env |= {f"AGENT_REACH_{name.upper()}": shop.app[name] for name in ("app_id", "app_secret")}
        env |= {"AGENT_REACH_URL": shop.gateway.url, "LANGSMITH_TRACING": "false"}

        async def agent(*words):
            command = [sys.executable, EXAMPLES / "langgraph_agent.py", "chat-1", *words]
            options = {"env": env, "cwd": tmp_path, "capture_output": True, "text": True}
            done = await asyncio.to_thread(subprocess.run, command, **options)
            assert done.returncode == 0, done.stderr
            return done.stdout

        def mailed():
            return [each.json["to"] for each in upstream.at("/mail.send")]

        held = (await agent(f"Read my mail, and write to {ann}.")).removeprefix("Waiting for task ").strip()
        assert mailed() == [ann]
        await shop.admin("POST", f"approvals/{held}/approve", {})
        held = (await agent()).removeprefix("Waiting for task ").strip()
        assert mailed() == [ann, bob]
        await shop.admin("POST", f"approvals/{held}/reject", {"reason": "We do not know her."})
        _, broken, *sent, refused = map(json.loads, (await agent()).splitlines()[1:])
    assert broken["error"]["code"] == "invalid_params"
    assert sent == [{"status": "success", "data": {"sent": to}} for to in (ann, bob)]
    assert refused["error"]["code"] == "approval_rejected"
    assert "We do not know her." in refused["error"]["message"]
    assert (mailed(), len(model.requests)) == ([ann, bob], 3)
