"""A real SOAP service, by Spyne, that validates each request against its own schema."""

import io
import sys
import warnings

from aiohttp import web

with warnings.catch_warnings():
    # Spyne predates this Python, and leaves an import hook behind that warns at every later import.
    warnings.simplefilter("ignore")
    hooks = list(sys.meta_path)
    import spyne
    from spyne.protocol.soap import Soap11, Soap12
    from spyne.server.wsgi import WsgiApplication

    sys.meta_path[:] = hooks


class Line(spyne.ComplexModel):
    __namespace__ = "urn:erp"
    sku = spyne.Unicode(min_occurs=1, nillable=False)
    units = spyne.Integer(ge=1)
    price = spyne.Decimal
    gift = spyne.XmlAttribute(spyne.Boolean)


class Order(spyne.ComplexModel):
    __namespace__ = "urn:erp"
    id = spyne.Integer
    customer = spyne.Unicode
    due = spyne.Date
    lines = Line.customize(max_occurs="unbounded")


class Erp:
    """A step for `Upstream.on`."""

    def __init__(self, version="1.1"):
        self.orders = orders = []
        speed = spyne.Unicode(values=["slow", "fast"], type_name="Speed")

        class Orders(spyne.ServiceBase):
            @spyne.srpc(spyne.Unicode, _returns=spyne.Integer)
            def GetStock(sku):
                return len(sku)

            @spyne.srpc(
                spyne.Unicode, Line.customize(max_occurs="unbounded"), spyne.Date, speed, _returns=Order
            )
            def PlaceOrder(customer, lines, due, speed):
                if customer == "nobody":
                    raise spyne.Fault("Client.NoCustomer", "没有这个客户")
                orders.append(customer)
                if customer == "crash":
                    raise spyne.Fault("Server", "the mail server is down")
                return Order(id=len(orders), customer=customer, due=due, lines=lines)

        protocol = Soap11 if version == "1.1" else Soap12
        application = spyne.Application(
            [Orders],
            "urn:erp",
            f"Erp{id(self)}",
            in_protocol=protocol(validator="lxml"),
            out_protocol=protocol(),
        )
        self._wsgi = WsgiApplication(application)

    def __call__(self, received):
        environ = {
            "REQUEST_METHOD": received.method,
            "PATH_INFO": received.path,
            "QUERY_STRING": received.request.query_string,
            "CONTENT_TYPE": received.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(received.body)),
            "HTTP_HOST": received.headers["Host"],
            "wsgi.url_scheme": "http",
            "wsgi.input": io.BytesIO(received.body),
        }
        head = []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = b"".join(self._wsgi(environ, lambda *started: head.extend(started)))
        return web.Response(body=body, status=int(head[0][:3]), headers=dict(head[1]))
