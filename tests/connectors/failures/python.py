from functools import partial

from tests.connectors.failures.rows import Row
from tests.support.upstream import answer

PAGE = "python-connectors.md"
SOURCE = """\
import asyncio, os
from urllib.request import urlopen
from agent_reach import ActionResult, BaseConnector

class Order(BaseConnector):
    name = "order"
    version = "1.0.0"
    description = "Places an order."
    input_schema = {{"type": "object"}}
    timeout = {timeout}

    def __init__(self):
        {opening}

    async def execute(self, ctx, params):
        if {acts}:
            async with ctx.http.post("{url}/order"):
                pass
        {ending}
"""


async def ended(ending, scene, acts=True, timeout=30, opening="pass"):
    source = SOURCE.format(url=scene.upstream.url, ending=ending, acts=acts, timeout=timeout, opening=opening)
    await scene.shop.register_file("order.py", source)
    return await scene.shop.invoke("order"), len(scene.upstream.received)


def fails(arguments, acts=False):
    return partial(ended, f"return ActionResult.fail({arguments})", acts=acts)


async def cannot_start(scene):
    """It loads when it is registered, and no longer when it is called."""
    scene.upstream.on("/licence", answer({}), answer(status=500))
    return (await ended("pass", scene, opening=f"urlopen('{scene.upstream.url}/licence').close()"))[0], len(
        scene.upstream.at("/order")
    )


VOUCHED = "The connector's author vouches for it: `fail` is documented so, and nothing else leads here."

ROWS = [
    Row(
        "returns `success(data)`, even with data that cannot be passed on",
        "success",
        None,
        partial(ended, "return ActionResult.success(object())"),
    ),
    Row("returns `fail` with 401 or 403", "not_done", "upstream_auth", fails(401), VOUCHED),
    Row("returns `fail` with 429", "not_done", "upstream_rate_limited", fails(429), VOUCHED),
    Row(
        "returns `fail` with another [standard 4xx](kinds/http.md#failures)",
        "business",
        "upstream_rejected",
        fails("404, no_effect=True"),
        VOUCHED,
    ),
    Row(
        "returns `fail` with another status and `no_effect=True`",
        "not_done",
        "upstream_error",
        fails("503, no_effect=True"),
        VOUCHED,
    ),
    *(
        Row("returns any other `fail`", "maybe_done", "upstream_error", fails(arguments, acts=True))
        for arguments in ("408", "499", "message='no'")
    ),
    *(
        Row("raises, or returns no `ActionResult`", "maybe_done", "connector_error", partial(ended, ending))
        for ending in ("raise ConnectionRefusedError", "return {'error': 'no'}")
    ),
    Row("ends its process", "maybe_done", "connector_crashed", partial(ended, "os._exit(1)")),
    Row("runs out of time", "maybe_done", "timeout", partial(ended, "await asyncio.sleep(60)", timeout=4)),
    Row(
        "is never begun, as its process does not start",
        "not_done",
        "connector_unavailable",
        cannot_start,
        "A call is written only to a child that has loaded, and a child marks each call before it begins it.",
    ),
]
