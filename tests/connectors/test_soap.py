import base64
import hashlib
import json
import re

import pytest
from aiohttp import web
from lxml import etree

from agent_reach.connectors.base import Host
from agent_reach.connectors.kinds import load_manifest
from agent_reach.connectors.soap import KIND
from agent_reach.net.addresses import OffLimits
from tests.connectors.erp import Erp
from tests.connectors.web_examples import check_invocation, example
from tests.support.gateway import AdminRefused
from tests.support.services import free_port
from tests.support.traces import attempt_of, request_of
from tests.support.upstream import cut_off, hang_up

SOAP_11, SOAP_12 = "http://schemas.xmlsoap.org/soap/envelope/", "http://www.w3.org/2003/05/soap-envelope"
PASSWORD = "p<a>ss&密码:word"
TYPES = """<?xml version="1.0" encoding="GBK"?>
<schema xmlns="http://www.w3.org/2001/XMLSchema" xmlns:t="urn:t" targetNamespace="urn:t"
    elementFormDefault="qualified">
  <complexType name="Money"><simpleContent><extension base="decimal">
    <attribute name="currency" type="string"/></extension></simpleContent></complexType>
  <complexType name="Base"><sequence><element name="名称" type="string"/></sequence></complexType>
  <complexType name="Part"><complexContent><extension base="t:Base"><sequence>
    <choice minOccurs="0"><element name="email" type="string"/><element name="phone" type="string"/></choice>
    <element name="price" type="t:Money" minOccurs="0" nillable="true"/>
    <element name="ok" type="boolean" minOccurs="0" nillable="true"/>
    <sequence minOccurs="0"><element name="both" type="string"/><element name="or" type="string"/></sequence>
    <element name="at" type="dateTime" minOccurs="0"/>
    <element name="file" type="base64Binary" minOccurs="0"/>
    <choice minOccurs="0" maxOccurs="unbounded">
      <element name="x" type="int"/><element name="y" type="double"/></choice>
    <element name="part" type="t:Part" minOccurs="0" maxOccurs="unbounded"/>
  </sequence></extension></complexContent></complexType>
  <element name="Part" type="t:Part"/>
  <element name="Login" type="string"/>
</schema>"""


def wsdl(style="document", location="types.xsd", use="literal", part='element="t:Part"'):
    """Two ports, for SOAP 1.1 and 1.2, with one operation that answers as it is asked."""
    part = 'type="t:Part"' if style == "rpc" else part
    body = f'<s:body use="{use}" namespace="urn:rpc"/>'
    bindings = "".join(
        f"""<binding name="B{n}" type="w:P" xmlns:s="http://schemas.xmlsoap.org/wsdl/{soap}/">
          <s:binding style="{style}" transport="http://schemas.xmlsoap.org/soap/http"/>
          <operation name="Echo"><s:operation soapAction="urn:echo"/>
            <input>{body}<s:header message="w:H" part="h" use="literal"/></input><output>{body}</output>
          </operation></binding>"""
        for n, soap in ((11, "soap"), (12, "soap12"))
    )
    return f"""<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:w="urn:w" xmlns:t="urn:t"
        targetNamespace="urn:w">
      <types><schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="urn:w">
        <import namespace="urn:t" schemaLocation="{location}"/></schema></types>
      <message name="M"><part name="it" {part}/></message>
      <message name="H"><part name="h" element="t:Login"/></message>
      <portType name="P"><operation name="Echo"><input message="w:M"/><output message="w:M"/></operation>
      </portType>{bindings}</definitions>"""


def manifest(url, action=(), **keys):
    actions = [{"name": "echo", "description": "Echoes.", "operation": "Echo", **dict(action)}]
    given = {"wsdl": wsdl(), "documents": {"types.xsd": TYPES}} | keys
    head = {"kind": "soap", "name": "s", "version": "1.0.0", "base_url": f"{url}/soap"}
    return json.dumps(head | given | {"actions": actions})


def text(body, status=200, content_type="text/xml"):
    return lambda _: web.Response(body=body.encode(), status=status, headers={"Content-Type": content_type})


def envelope(content, namespace=SOAP_11):
    return f'<e:Envelope xmlns:e="{namespace}"><e:Body>{content}</e:Body></e:Envelope>'


def fault(code, status=500, said="no"):
    inner = f"<faultcode>{code}</faultcode><faultstring>{said}</faultstring><detail><n>7</n></detail>"
    return text(envelope(f"<e:Fault>{inner}</e:Fault>"), status)


def echo(received):
    """Validates the content against the schema, by libxml2, and sends the envelope back."""
    content = etree.fromstring(received.body).find("{*}Body")[0]
    if content.tag == "{urn:rpc}Echo":
        (content,) = content.findall("it")
        content.tag = "{urn:t}Part"
    etree.XMLSchema(etree.fromstring(TYPES.encode("gbk"))).assertValid(content)
    return web.Response(body=received.body, content_type="text/xml")


async def open_erp(shop, upstream, version="1.1"):
    upstream.on("/orders", erp := Erp(version))
    await shop.credential("erp", f"张三:{PASSWORD}")
    await shop.register_file("erp.yaml", example("soap", upstream.url))
    return erp


@pytest.mark.parametrize("version", ["1.1", "1.2"])
async def test_the_example_in_the_docs(shop, upstream, version):
    erp = await open_erp(shop, upstream, version)
    assert (await shop.invoke("stock.get", {"sku": "绿茶"})).data == {"GetStockResult": 2}
    line = {"sku": "007", "units": 2, "price": 19.99, "gift": False}
    order = {"customer": "李四 </customer> & <b>", "due": "2026-01-31", "lines": [line]}
    placed = await shop.invoke("order.place", order | {"speed": "fast"})
    assert placed.data == order | {"id": 1}
    assert placed.trace_id in upstream.received[-1].headers["traceparent"]
    shown, sent = await request_of(shop, placed), upstream.received[-1]
    assert shown["body"].partition("Body>")[2] == sent.body.decode().partition("Body>")[2] != ""
    assert shown["headers"].items() <= dict(sent.headers).items()

    refused = await shop.invoke("order.place", {"customer": "nobody"})
    assert (refused.status, refused.error.message) == ("business_error", "The system refused: 没有这个客户")
    assert "Fault>" in (await attempt_of(shop, refused))["answer"]["body"]
    assert (await shop.invoke("order.place", {"customer": "crash"})).status == "unknown"
    for params in ({"speed": "warp"}, {"lines": [{"units": 1}]}, {"customer": "\x01"}):
        assert (await shop.invoke("order.place", params)).status == "rejected"
    assert erp.orders == [order["customer"], "crash"]
    assert [each.method for each in upstream.received] == ["GET", *["POST"] * 4]


async def test_a_request_that_fails_the_servers_validation_is_refused(shop, upstream):
    erp = await open_erp(shop, upstream)
    reply = await shop.invoke("order.place", {"lines": [{"sku": "A", "units": 0}]})
    assert (reply.status, erp.orders) == ("business_error", [])


async def test_a_lost_reply_is_unknown_and_not_sent_again(shop, upstream):
    erp = await open_erp(shop, upstream)
    for count, lose in enumerate((hang_up, cut_off), 1):
        upstream.on("/orders", lambda received, lose=lose: (erp(received), lose(received))[1])
        reply = await shop.invoke("order.place", {"customer": str(count)}, timeout=20)
        assert (reply.status, len(erp.orders)) == ("unknown", count)


async def test_a_server_that_is_down_changed_nothing(shop):
    await shop.register_file("s.json", manifest(f"http://127.0.0.1:{free_port()}"))
    assert (await shop.invoke("echo", {"名称": "a"})).status == "system_error"


@pytest.mark.parametrize(("style", "port"), [("document", "B11"), ("rpc", "B11"), ("rpc", "B12")])
async def test_each_style_and_type_goes_there_and_back(shop, upstream, style, port):
    upstream.on("/soap", echo)
    await shop.register_file("s.json", manifest(upstream.url, wsdl=wsdl(style), port=port))
    same = {"名称": "", "phone": "010", "price": {"value": 1e-7, "currency": "CNY"}, "ok": False}
    same |= {"at": "2026-01-31T09:30:00+08:00", "file": "AAEC"}
    inner = {"名称": "b", "ok": None, "price": None}
    sent = same | {"group1": [{"y": 1.5}, {"x": 0}], "part": [inner]}
    expected = same | {"x": [0], "y": [1.5], "part": [inner | {"x": [], "y": [], "part": []}]}
    reply = await shop.invoke("echo", {"it": sent} if style == "rpc" else sent)
    assert (reply.data, reply.warnings) == ({"it": expected} if style == "rpc" else expected, []), reply
    (received,) = upstream.received
    if port == "B11":
        assert received.headers["SOAPAction"] == '"urn:echo"'
    else:
        assert received.headers["Content-Type"] == 'application/soap+xml; charset=utf-8; action="urn:echo"'
        assert etree.fromstring(received.body).tag == f"{{{SOAP_12}}}Envelope"


async def test_a_bare_value_and_both_halves_of_a_choice(shop, upstream):
    upstream.on("/soap", echo)
    await shop.register_file("s.json", manifest(upstream.url))
    reply = await shop.invoke("echo", {"名称": "a", "email": "a@example.com", "phone": "1"})
    assert (reply.error.code, upstream.received) == ("invalid_params", [])
    await shop.register_file(
        "s.json", manifest(upstream.url, wsdl=wsdl(part='element="t:Login"'), version="2.0.0")
    )
    assert (await shop.invoke("echo", {"value": "007"})).data == "007"


async def test_a_message_of_several_parts(shop, upstream):
    upstream.on("/soap", lambda received: text(received.body.decode())(received))
    parts = 'element="t:Part"/><part name="who" element="t:Login"'
    await shop.register_file("s.json", manifest(upstream.url, wsdl=wsdl(part=parts)))
    reply = await shop.invoke("echo", {"who": "me", "it": {"名称": "a"}})
    assert (reply.data["Part"]["名称"], reply.data["Login"]) == ("a", "me")
    (body,) = etree.fromstring(upstream.received[0].body)
    assert [each.tag for each in body] == ["{urn:t}Part", "{urn:t}Login"]


async def test_a_one_way_operation_with_addressing_and_no_params(shop, upstream):
    addressed = 'xmlns:a="http://www.w3.org/2007/05/addressing/metadata" a:Action="urn:go"'
    one_way = re.sub(r'<output.*?(/>(?=</op)|</output>)|<part name="it".*?>', "", wsdl())
    one_way = one_way.replace("<input message", f"<input {addressed} message")
    upstream.on("/soap", text("", 202))
    await shop.register_file("s.json", manifest(upstream.url, wsdl=one_way))
    reply = await shop.invoke("echo")
    assert (reply.status, reply.data) == ("success", None) and "only queued" in reply.warnings[0]
    header, body = etree.fromstring(upstream.received[0].body)
    assert (header.findtext("{*}Action"), header.findtext("{*}To")) == ("urn:go", f"{upstream.url}/soap")
    assert len(body) == 0


async def test_a_wsdl_and_its_schema_come_from_files_beside_the_manifest(shop, upstream, tmp_path):
    upstream.on("/soap", echo)
    (tmp_path / "s.wsdl").write_text("\ufeff" + wsdl(), newline="\r\n")
    (tmp_path / "t.xsd").write_text(TYPES)
    files = {"wsdl": "${file:s.wsdl}", "documents": {"types.xsd": "${file:t.xsd}"}}
    (tmp_path / "s.json").write_text(manifest(upstream.url, **files))
    done = shop.gateway.cli("connector", "register", tmp_path / "s.json", "--tenant", shop.name)
    assert done.returncode == 0, done.stderr
    assert (await shop.invoke("echo", {"名称": "a"})).data["名称"] == "a"
    shown = await shop.admin("GET", "connectors/s", tenant=shop.name)
    assert all(word in json.dumps(shown) for word in ("input_schema", "output_schema", "group1"))


async def test_faults_are_sorted_by_what_they_prove(shop, upstream):
    await shop.register_file("s.json", manifest(upstream.url, breaker=False))
    subcode = "<e:Subcode><e:Value>FailedAuthentication</e:Value></e:Subcode>"
    code = f"<e:Code><e:Value>e:Sender</e:Value>{subcode}</e:Code>"
    cases = [
        (fault("e:Client", 200), "business_error"),
        (fault("e:Server", 400), "unknown"),
        (fault("e:Server", 200), "unknown"),
        (fault("Custom"), "unknown"),
        (fault("e:MustUnderstand"), "system_error"),
        (text(envelope(f"<e:Fault>{code}</e:Fault>", SOAP_12), 400), "system_error"),
        (text("<html>Sign in</html>"), "unknown"),
        (text("Bad gateway", 502), "unknown"),
        (text(f'<!DOCTYPE e [<!ENTITY e SYSTEM "{upstream.url}/dtd">]>{envelope("<a>&e;</a>")}'), "unknown"),
        (text(envelope("<Part><ok>perhaps</ok></Part>")), "success"),
    ]
    replies = []
    for n, (step, _) in enumerate(cases):
        upstream.on("/soap", step)
        replies.append(await shop.invoke("echo", {"名称": str(n)}))
    assert [reply.status for reply in replies] == [status for _, status in cases]
    assert replies[0].error.details == {"fault": "Client", "detail": {"n": "7"}}
    assert upstream.at("/dtd") == []


async def test_an_mtom_answer_and_a_long_decimal(shop, upstream):
    include = '<i:Include xmlns:i="http://www.w3.org/2004/08/xop/include" href="cid:f%401"/>'
    xml = envelope(f"<Part><price>12345678901234567.89</price><file>{include}</file></Part>")
    body = f"--b\r\nContent-Type: application/xop+xml\r\n\r\n{xml}\r\n"
    body += "--b\r\nContent-ID: <f@1>\r\n\r\n文件\r\n--b--"
    upstream.on("/soap", text(body, content_type="multipart/related; boundary=b"))
    await shop.register_file(
        "s.json", manifest(upstream.url, {"response": {"select": "[price.value, file]"}})
    )
    reply = await shop.invoke("echo", {"名称": "a"})
    assert reply.data == ["12345678901234567.89", base64.b64encode("文件".encode()).decode()]


@pytest.mark.parametrize("digest", [False, True])
async def test_headers_carry_credentials_which_never_come_back(shop, upstream, digest):
    await shop.credential("erp", f"张三:{PASSWORD}")
    login = {"@xmlns": "'urn:t'", "@for": "params.branch", "#text": "credentials.erp.password"}
    keys = {"soap_headers": {"Login": login}, "ws_security": {"credential": "erp", "digest": digest}}
    bound = {"bind": {"名称": "caller.user_id"}}
    [warning] = (await shop.register_file("s.json", manifest(upstream.url, bound, **keys)))["warnings"]
    assert "erp is static" in warning
    upstream.on("/soap", fault("e:Client", said=f"<![CDATA[wrong: {PASSWORD}]]>"))
    reply = await shop.invoke("echo", {"branch": '"北京"'}, user_id="u-3")
    assert reply.status == "business_error"
    assert "密码" not in repr(reply) + str(await shop.trace(reply.trace_id))

    sent = etree.fromstring(upstream.received[0].body)
    assert sent.findtext(".//{urn:t}名称") == "u-3"
    header = sent.find("{*}Header/{urn:t}Login")
    assert (header.text, header.get("for")) == (PASSWORD, '"北京"')
    user, password, nonce, created = (each.text for each in sent.find(".//{*}Security/{*}UsernameToken"))
    hashed = hashlib.sha1(base64.b64decode(nonce) + created.encode() + PASSWORD.encode()).digest()
    assert (user, password) == ("张三", base64.b64encode(hashed).decode() if digest else PASSWORD)


async def test_imports_are_fetched_once_from_the_systems_origin(shop, upstream):
    upstream.on("/meta/a.wsdl", text(wsdl(location="../types?xsd=1")))
    upstream.on("/types", lambda _: web.Response(body=TYPES.encode("gbk"), content_type="text/xml"))
    upstream.on("/soap", echo)
    done = await shop.register_file("s.json", manifest(upstream.url, wsdl="/meta/a.wsdl", documents={}))
    assert "header Login" in done["warnings"][0]
    assert (await shop.invoke("echo", {"名称": "a"})).data["名称"] == "a"
    assert [each.path for each in upstream.received] == ["/meta/a.wsdl", "/types", "/soap"]


async def test_what_cannot_work_is_refused_at_registration(shop, upstream, tmp_path):
    (local := tmp_path / "types.xsd").write_bytes(TYPES.encode("gbk"))
    other_origin = upstream.url.replace("127.0.0.1", "localhost")
    entity = f'<!DOCTYPE d [<!ENTITY e SYSTEM "{local.as_uri()}">]>'
    for action, keys, cause in [
        ({"operation": "Eco"}, {}, "did you mean Echo"),
        ({}, {"port": "Other"}, "it has B11, B12"),
        ({}, {"wsdl": wsdl("rpc", use="encoded")}, "only literal"),
        ({}, {"wsdl": wsdl(location=f"{other_origin}/types.xsd")}, "add `documents"),
        ({}, {"wsdl": wsdl(location=local.as_uri())}, "add `documents"),
        ({}, {"wsdl": local.as_uri()}, "give its text"),
        ({}, {"wsdl": entity + wsdl()}, "entities"),
        ({}, {"wsdl": "<html/>"}, "neither a WSDL"),
        ({"input_schema": {"properties": {"名称": {}, "emial": {}}}}, {}, "did you mean email"),
        ({"input_schema": {"properties": {"email": {}}}}, {}, "名称 is needed"),
        ({"soap_headers": {"A": "to_string(credentials)"}}, {}, "credential alone"),
    ]:
        with pytest.raises(AdminRefused, match=cause):
            await shop.register_file("s.json", manifest(upstream.url, action, **keys))
    assert upstream.received == []
    upstream.on("/soap", lambda _: web.Response(status=302, headers={"Location": f"{other_origin}/moved"}))
    with pytest.raises(AdminRefused, match="redirect"):
        await shop.register_file("s.json", manifest(upstream.url, wsdl="?wsdl"))
    assert upstream.at("/moved") == []


async def test_the_health_check_asks_for_the_wsdl(upstream):
    upstream.on("/soap", Erp(), text("", 503))
    connector = KIND.open(
        load_manifest(manifest(upstream.url), "s.json"), Host("shop", off_limits=OffLimits.none())
    )
    assert await connector.check(check_invocation()) is None
    assert (await connector.check(check_invocation())).code == "upstream_error"
    await connector.close()


async def test_a_long_decimal_keeps_its_digits(shop, upstream):
    await shop.register_file("s.json", manifest(upstream.url))
    upstream.on("/soap", echo)
    params = {"名称": "a", "price": {"value": "12345678901234567.89"}}
    reply = await shop.invoke("echo", params)
    assert b">12345678901234567.89<" in upstream.received[-1].body
    assert reply.data["price"] == params["price"]


async def test_a_large_answer_is_read_to_its_end(shop, upstream):
    upstream.on("/soap", text(envelope(f"<Part><file>{'x' * 200_000}</file><price>1.5</price></Part>")))
    rules = {"response": {"select": "[length(file), price.value]"}}
    await shop.register_file("s.json", manifest(upstream.url, rules))
    assert (await shop.invoke("echo", {"名称": "a"}, wait=60)).data == [200_000, 1.5]


async def test_a_next_page(shop, upstream):
    upstream.on("/soap", echo)
    rule = {"next": "ok && {ok: `false`, email: join('@', [email, email])}"}
    await shop.register_file("s.json", manifest(upstream.url, {"effect": "read", "response": rule}))
    first = await shop.invoke("echo", {"名称": "a", "ok": True, "email": "e"})
    assert first.meta == {"next": {"名称": "a", "ok": False, "email": "e@e"}}
    last = await shop.invoke("echo", first.meta["next"])
    assert (last.data["email"], last.meta) == ("e@e", None)


async def test_expired_when_and_unknown_when_read_an_envelope(shop, upstream):
    def said(content, status=200):
        return text(f'<e:Envelope xmlns:e="{SOAP_11}"><e:Body>{content}</e:Body></e:Envelope>', status)

    def part(name):
        return said(f'<Part xmlns="urn:t"><名称>{name}</名称></Part>')

    upstream.on("/token", lambda _: {"token": f"a-token-{len(upstream.at('/token'))}"})
    login = {"url": f"{upstream.url}/token", "json": {"key": "{secret}"}}
    provider = {"type": "token_endpoint", "request": login, "secret": "s3cret", "token": "token"}
    await shop.credential("s", provider, ["s"])
    auth = {"type": "bearer", "credential": "s", "expired_when": "contains(to_string(@), 'EXPIRED')"}
    rules = {"response": {"unknown_when": "contains(to_string(@), 'BUSY')"}}
    await shop.register_file("s.json", manifest(upstream.url, rules, auth=auth))
    fault = "<e:Fault><faultcode>e:Server</faultcode><faultstring>EXPIRED</faultstring></e:Fault>"
    for number, (first, status, tokens) in enumerate(
        [
            (part("EXPIRED"), "success", [1, 2]),
            (said(fault, 500), "unknown", [2]),
            (part("BUSY"), "unknown", [3]),
        ]
    ):
        upstream.on("/soap", first, part("done"))
        before = len(upstream.at("/soap"))
        assert (await shop.invoke("echo", {"名称": str(number)})).status == status
        sent = [each.headers["Authorization"] for each in upstream.at("/soap")[before:]]
        assert sent == [f"Bearer a-token-{each}" for each in tokens]
