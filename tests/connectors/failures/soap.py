"""Spyne, behind a step that can damage a request or an answer."""

from dataclasses import replace

from aiohttp import web

from tests.connectors import manuals
from tests.connectors.erp import Erp
from tests.connectors.failures.rows import Row
from tests.support.upstream import cut_off, hang_up

CLIENT = "SOAP 1.1, 4.4.1: a Client fault means a malformed message, or one that lacks what it needs."
SOAP_12 = "http://www.w3.org/2003/05/soap-envelope"


def order(customer="Ann", version="1.1", *, instead=None, then=None, request=None, **keys):
    """`instead` answers in Spyne's place, and `then` once it has acted."""

    async def provoke(scene):
        erp = Erp(version)

        def serve(received):
            if received.method == "GET":
                return erp(received)
            if instead:
                return instead(received)
            answered = erp(replace(received, body=received.body.replace(*request)) if request else received)
            return then(received) if then else answered

        scene.upstream.on("/soap", serve)
        action = {"name": "order", "description": "Orders.", "operation": "PlaceOrder", **keys}
        await manuals.register(
            scene.shop, {"kind": "soap", "base_url": f"{scene.upstream.url}/soap", "actions": [action]}
        )
        return await scene.shop.invoke("order", {"customer": customer}), len(erp.orders)

    return provoke


def fault(*codes, status=500):
    code = "".join(f"<e:Subcode><e:Value>{each}</e:Value></e:Subcode>" for each in codes[1:])
    body = f"<e:Fault><e:Code><e:Value>e:{codes[0]}</e:Value>{code}</e:Code></e:Fault>"
    xml = f'<e:Envelope xmlns:e="{SOAP_12}"><e:Body>{body}</e:Body></e:Envelope>'
    return lambda _: web.Response(text=xml, status=status, content_type="application/soap+xml")


ROWS = [
    Row("an envelope with no fault", "success", None, order()),
    *(
        Row("a `Client` or `Sender` fault", "business", "upstream_rejected", provoke, CLIENT)
        for provoke in (order("nobody"), order("nobody", "1.2"), order(request=(b"customer", b"nonsense")))
    ),
    Row(
        "a WS-Security fault, unless it is below `Server` or `Receiver`",
        "not_done",
        "upstream_auth",
        order(instead=fault("Sender", "FailedAuthentication")),
        f"WS-Security's faults are Sender faults about the message's security header. {CLIENT}",
    ),
    *(
        Row(
            "a `MustUnderstand`, `VersionMismatch` or `DataEncodingUnknown` fault",
            "not_done",
            "upstream_error",
            order(instead=fault(code)),
            "SOAP 1.2 part 1, 2.6: a node that gives MustUnderstand must process nothing further. The other "
            "two say that it could not read the envelope, or its content.",
        )
        for code in ("MustUnderstand", "VersionMismatch", "DataEncodingUnknown")
    ),
    Row(
        "another fault, under a status in `no_effect`",
        "not_done",
        "upstream_error",
        order(instead=fault("Receiver"), no_effect=[500]),
        "The manifest's author says so.",
    ),
    *(
        Row("a `Server` or `Receiver` fault under any other status", "maybe_done", "upstream_error", provoke)
        for provoke in (
            order("crash"),
            order(then=fault("Receiver", "FailedAuthentication")),
            order(then=fault("Receiver", status=429)),
            order(then=fault("Receiver", status=400)),
        )
    ),
    Row("a fault of the service's own", "maybe_done", "upstream_error", order(then=fault("Custom"))),
    *(
        Row("a 2xx that is no readable envelope", "maybe_done", "invalid_result", order(then=step))
        for step in (cut_off, lambda _: web.Response(text="<html>Sign in</html>"))
    ),
    Row("the connection breaks", "maybe_done", "upstream_disconnected", order(then=hang_up)),
]
