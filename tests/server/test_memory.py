"""A call that has ended is freed at once. Left to the collector, calls hold memory and stall other calls."""

import signal

import pytest

from tests.support.gateway import action, new_tenant
from tests.support.upstream import eventually

CENSUS = """
import gc, signal, sys

def count(*_):
    calls = sum(type(each).__module__ == "agent_reach.calls.context" and type(each).__name__ == "Run"
                for each in gc.get_objects())
    print(f"calls alive: {calls}", file=sys.stderr, flush=True)

signal.signal(signal.SIGUSR1, count)
"""


@pytest.mark.parametrize("effect", ["read", "write"])
async def test_ended_calls_are_not_left_to_the_collector(own_gateway, upstream, tmp_path, effect):
    (tmp_path / "sitecustomize.py").write_text(CENSUS)
    gateway = own_gateway(env={"PYTHONPATH": str(tmp_path)})
    upstream.on("/ask", {"id": 1})
    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("ask", effect=effect))
        for number in range(30):
            assert (await shop.invoke("ask", {"number": number})).status == "success"

    gateway.process.send_signal(signal.SIGUSR1)
    await eventually(lambda: "calls alive: " in gateway.log)

    # The last may still be on its way out.
    assert int(gateway.log.partition("calls alive: ")[2].split()[0]) <= 1
