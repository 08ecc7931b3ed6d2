"""A scripted server on a real socket. It counts as acting wherever the way of failing allows that."""

from aiohttp import web

from tests.connectors.failures.rows import Row
from tests.support.gateway import action
from tests.support.services import free_port
from tests.support.upstream import answer, cut_off, hang_up, silence

UNSENT = "net/client.py writes a request only to a connection that is made, its TLS handshake included."
AUTHOR = "The manifest's author says so."
REFUSED = (
    "RFC 9110 15.5 and the registry of statuses: each says that the request was in error, or that a "
    "condition for carrying it out was not met."
)


def unsent(url):
    async def provoke(scene):
        await scene.shop.register(action("order"), base_url=url(scene))
        return await scene.shop.invoke("order"), len(scene.upstream.received)

    return provoke


def acts(step, **keys):
    async def provoke(scene):
        scene.upstream.on("/order", step)
        await scene.shop.register(action("order", **keys))
        return await scene.shop.invoke("order"), len(scene.upstream.received)

    return provoke


def declines(step, **keys):
    """Only a request that reaches another path takes effect."""

    async def provoke(scene):
        scene.upstream.on("/order", step)
        await scene.shop.register(action("order", retry={"max": 0}, **keys))
        reply = await scene.shop.invoke("order")
        assert len(scene.upstream.at("/order")) == 1
        return reply, len(scene.upstream.received) - 1

    return provoke


def garbled(received):
    received.request.transport.write(b"220 mail ready\r\n\r\n")
    received.request.transport.close()
    return web.Response()


def moved(status):
    return answer(None, status, {"Location": "/orders/7"})


ROWS = [
    *(
        Row(
            "no connection can be made, or TLS fails", "not_done", "upstream_unreachable", unsent(url), UNSENT
        )
        for url in (
            lambda scene: f"http://127.0.0.1:{free_port()}",
            lambda scene: scene.upstream.url.replace("http:", "https:"),
        )
    ),
    *(
        Row(
            "the connection breaks, or the answer is not HTTP",
            "maybe_done",
            "upstream_disconnected",
            acts(step),
        )
        for step in (hang_up, garbled)
    ),
    Row("no answer in time", "maybe_done", "timeout", acts(silence, timeout=2)),
    Row("a 2xx, even if its body is lost", "success", None, acts(cut_off)),
    Row("202, which adds a warning that it is only queued", "success", None, acts(answer({}, 202))),
    Row("207", "partial", "upstream_partial", acts(answer([{"status": 409}], 207))),
    Row(
        "a 207 or 3xx for which `success_when` holds",
        "success",
        None,
        acts(moved(303), response={"success_when": "status() == `303`"}),
    ),
    *(
        Row(
            "a 2xx, or a 4xx that would be a `business_error`, for which "
            "[`unknown_when`](#errors-that-leave-doubt) holds",
            "maybe_done",
            "upstream_error",
            acts(
                answer({"errcode": 4}, status), response={"error_when": "errcode", "unknown_when": "errcode"}
            ),
        )
        for status in (200, 400)
    ),
    Row(
        "a 2xx for which `error_when` holds",
        "business",
        "upstream_rejected",
        declines({"errcode": 4}, response={"error_when": "errcode"}),
        AUTHOR,
    ),
    Row(
        "a 2xx that `error_when` cannot read",
        "maybe_done",
        "invalid_result",
        acts(cut_off, response={"error_when": "errcode"}),
    ),
    Row(
        "a 307 or 308 in `no_effect`, whose new address succeeds",
        "success",
        None,
        declines(moved(308), no_effect=[308]),
    ),
    *(Row("any other 3xx", "maybe_done", "upstream_error", acts(moved(status))) for status in (303, 307)),
    Row(
        "401 or 403",
        "not_done",
        "upstream_auth",
        declines(answer({}, 401)),
        "RFC 9110 15.5.2: a request that is answered 401 was not applied.",
    ),
    Row(
        "401 or 403",
        "not_done",
        "upstream_auth",
        declines(answer({}, 403)),
        "RFC 9110 15.5.4: with a 403 the server declines to carry out a request that it understood.",
    ),
    *(
        Row(
            "429, or 403 with `Retry-After`",
            "not_done",
            "upstream_rate_limited",
            declines(answer({}, status, {"Retry-After": "30"})),
            "RFC 6585 4: a 429 turns away a client that has asked too often. A 403 declines, as above.",
        )
        for status in (429, 403)
    ),
    Row(
        "another status in `no_effect`",
        "not_done",
        "upstream_error",
        declines(answer({}, 503), no_effect=[503]),
        AUTHOR,
    ),
    *(
        Row(
            "400, 402, 404 to 407, 409 to 417, 421 to 426, 428, 431, 451",
            "business",
            "upstream_rejected",
            declines(answer({}, status)),
            REFUSED,
        )
        for status in (400, 409, 451)
    ),
    *(
        Row(
            "408, any other 4xx such as 499, or a 5xx",
            "maybe_done",
            "upstream_error",
            acts(answer({}, status)),
        )
        for status in (408, 460, 499, 500, 503)
    ),
]
