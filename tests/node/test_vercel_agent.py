"""The agent on the Vercel AI SDK, with the packed SDK, the scripted model and a real gateway."""

import json

from tests.support.examples import EXAMPLES, scripted_model
from tests.support.gateway import action
from tests.support.upstream import hang_up

MAIL = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
RULE = {"name": "strangers", "actions": ["mail.send"], "after": ["inbox.*"], "unless_known": "params.to"}


async def test_it_calls_within_a_session_and_does_not_repeat_a_doubtful_write(node, shop, upstream):
    await shop.register(action("inbox.read", "GET"), action("mail.send", input_schema=MAIL))
    await shop.admin("PUT", f"tenants/{shop.name}/policy", {"rules": [RULE | {"then": "deny"}]})
    upstream.on("/inbox.read", {"id": 2**63 + 1})
    upstream.on("/mail.send", hang_up)
    ann, eve = (("mail__send", {"to": to}) for to in ("ann@example.com", "eve@example.net"))
    code = 'process.argv[2] = "Write to ann@example.com.";\n' + (EXAMPLES / "vercel_agent.mjs").read_text()
    with scripted_model([("inbox__read", {})], [ann, eve], [ann]) as model:
        printed = await node.output(code, MODEL="scripted", **model.env)
    read, lost, denied, repeated = map(json.loads, printed.splitlines()[1:])
    assert read["data"] == {"id": 2**63 + 1}
    assert lost["status"] == "unknown" and "Do not call it again" in lost["next"]
    assert (denied["status"], repeated["error"]["code"]) == ("rejected", "duplicate_write")
    assert [each.json for each in upstream.at("/mail.send")] == [ann[1]]
