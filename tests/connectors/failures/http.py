from tests.connectors.failures.rows import Row
from tests.support.gateway import action
from tests.support.services import free_port
from tests.support.upstream import hang_up


async def nobody_listens(scene):
    await scene.shop.register(action("order"), base_url=f"http://127.0.0.1:{free_port()}")
    return await scene.shop.invoke("order"), len(scene.upstream.received)


async def hangs_up(scene):
    scene.upstream.on("/order", hang_up)
    await scene.shop.register(action("order"))
    return await scene.shop.invoke("order"), len(scene.upstream.received)


ROWS = [
    Row(
        "no connection can be made",
        "not_done",
        "upstream_unreachable",
        nobody_listens,
        proof="net/client.py writes a request only to a connection that has been made.",
    ),
    Row("the connection breaks after sending", "maybe_done", "upstream_disconnected", hangs_up),
]
