import xml.etree.ElementTree as ET

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_reach.connectors.http.manifest import HttpAction
from agent_reach.connectors.xml.parsing import decoded, parse
from agent_reach.connectors.xml.reading import read_document
from agent_reach.connectors.xml.shapes import Shape
from agent_reach.connectors.xml.writing import document
from agent_reach.manifest.expressions import evaluate
from tests.connectors.web_examples import example
from tests.support.gateway import AdminRefused, action

NASTY = '张三 </Note><Admin>1</Admin> & ]]> &amp; "q" \r\n\t😀 '


def sending(template, request=(), **keys):
    return action("put", request={"method": "POST", "path": "/put", "xml": template, **dict(request)}, **keys)


async def test_text_stays_text_among_attributes_namespaces_and_repeats(shop, upstream):
    order = {
        "@xmlns": "'urn:shop'",
        "@xmlns:x": "'urn:extra'",
        "@x:by": "params.note",
        "Note": "params.note",
        "x:Tag": "params.tags",
        "Price": {"@currency": "'CNY'", "#text": "params.price"},
        "Address": {"City": "params.city"},
    }
    schema = {"type": "object", "properties": {name: {} for name in ("note", "tags", "price", "city")}}
    await shop.register(sending({"Order": order}, input_schema=schema | {"additionalProperties": True}))
    params = {"note": NASTY, "tags": ["a", "b"], "price": 1e-7, "rush": True, "x:Note": "twice"}
    assert (await shop.invoke("put", params)).status == "success"
    (received,) = upstream.received
    assert received.headers["Content-Type"] == "application/xml; charset=utf-8"
    root = ET.fromstring(received.body)
    assert (root.tag, root.attrib) == ("{urn:shop}Order", {"{urn:extra}by": NASTY})
    assert [(each.tag, each.text, each.attrib) for each in root] == [
        ("{urn:shop}Note", NASTY, {}),
        ("{urn:extra}Tag", "a", {}),
        ("{urn:extra}Tag", "b", {}),
        ("{urn:shop}Price", "0.0000001", {"currency": "CNY"}),
        ("{urn:shop}rush", "true", {}),
    ]


async def test_a_body_is_written_in_the_declared_charset(shop, upstream):
    await shop.register(sending({"xml": {}}, {"content_type": "text/xml; charset=gbk"}))
    await shop.invoke("put", {"名字": "张三😀"})
    expected = '<?xml version="1.0" encoding="GBK"?><xml><名字>张三&#128512;</名字></xml>'
    assert upstream.received[0].body == expected.encode("gbk")


async def test_params_that_xml_cannot_carry_are_refused_unsent(shop, upstream):
    await shop.register(sending({"Order": {}}))
    for params in ({"a": "\x00"}, {"a><b": 1}, {"{urn:x}a": 1}, {"a": {"@xmlns": "urn:x"}}, {"a": [[1]]}):
        assert (await shop.invoke("put", params)).error.code == "invalid_params", params
    assert upstream.received == []


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (sending({"A": {}, "B": {}}), "one key"),
        (sending({"p:A": {}}), "@xmlns:p"),
        (sending({"A": {"two words": 1}}), "not a name"),
        (sending({"A": {}}, {"content_type": "text/xml; charset=nope"}), "no charset"),
        (sending({"A": {}}, {"json": {}}), "one body"),
    ],
)
async def test_a_body_that_could_never_be_sent_is_refused(shop, written, cause):
    with pytest.raises(AdminRefused, match=cause):
        await shop.register(written)


def xml(text, encoding="utf-8", content_type="application/xml", status=200):
    headers = {"Content-Type": content_type}
    return lambda _: web.Response(body=text.encode(encoding), status=status, headers=headers)


def typed(**properties):
    schemas = {name: {"type": each} if isinstance(each, str) else each for name, each in properties.items()}
    return {"type": "object", "properties": schemas}


def read(text, **keys):
    return HttpAction.model_validate(action("get", "GET", **keys)).xml_reader.success(text.encode(), "", None)


async def test_the_example_in_the_docs(shop, upstream):
    await shop.register_file("orders.yaml", example("xml", upstream.url))
    done = """<?xml version="1.0" encoding="GB2312"?><r:Result xmlns:r="urn:orders"><r:Code>0</r:Code>
      <r:Order id="007"><r:Total>12.50</r:Total>
      <r:Parcel><![CDATA[顺丰<喆>]]></r:Parcel></r:Order></r:Result>"""
    refused = "<Result><Code>12</Code><Message>库存不足</Message></Result>"
    page = "<html><body>Sign in</body></html>"
    steps = xml(done, "gbk"), xml(refused, "gbk", "text/plain; charset=GBK"), xml(page), xml("<Result><Co")
    upstream.on("/orders", *steps)
    replies = [await shop.invoke("order.place", {"customer": f"张{n}", "skus": ["A"]}) for n in range(4)]
    assert [reply.status for reply in replies] == ["success", "business_error", "unknown", "unknown"]
    assert replies[0].data == {"id": "007", "total": 12.5, "parcels": ["顺丰<喆>"]}
    assert replies[1].error.message == "库存不足"
    assert ET.fromstring(upstream.received[0].body.decode("gbk")).get("customer") == "张0"
    assert len(upstream.received) == 4


async def test_an_error_in_xml_is_put_in_words(shop, upstream):
    await shop.register(action("get", "GET"))
    body = '<?xml version="1.0" encoding="GBK"?><Error><Message>无此订单 &amp; 客户</Message></Error>'
    upstream.on("/get", xml(body, "gbk", status=404))
    assert (await shop.invoke("get")).error.message == "The system answered 404: 无此订单 & 客户"


async def test_a_large_answer_in_utf16_is_read(shop, upstream):
    await shop.register(action("get", "GET", response={"select": "sum(a.n)"}))
    upstream.on("/get", xml(f"<a>{'<n>2</n>' * 5000}</a>", "utf-16"))
    assert (await shop.invoke("get")).data == 10000


async def test_entities_are_never_fetched_or_expanded(shop, upstream, tmp_path):
    (secret := tmp_path / "secret").write_text("hunter2")
    laughs = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    await shop.register(action("get", "GET"))
    for text in (
        f'<!DOCTYPE a [<!ENTITY e SYSTEM "{secret.as_uri()}">]><a>&e;</a>',
        f'<!DOCTYPE a [<!ENTITY % e SYSTEM "{upstream.url}/dtd"> %e;]><a/>',
        f'<!DOCTYPE a SYSTEM "{upstream.url}/dtd"><a b="&e;"/>',
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{laughs}]><a b="&e9;">&e9;</a>',
        "<a>" * 65 + "</a>" * 65,
        "<a>" * 50_000 + "</a>" * 50_000,
        "<a><a/>" * 40 + "</a>" * 40,
    ):
        upstream.on("/get", xml(text))
        reply = await shop.invoke("get")
        assert "not usable XML" in reply.error.message, text[:80]
        assert "hunter2" not in repr(reply)
    upstream.on("/get", xml(f'<!DOCTYPE a SYSTEM "{upstream.url}/dtd"><a>1</a>'))
    assert (await shop.invoke("get")).data == {"a": "1"}
    # Were this file read as a DTD, it would be a syntax error.
    assert read(f'<!DOCTYPE a SYSTEM "{secret.as_uri()}"><a>1</a>').data == {"a": "1"}
    assert upstream.at("/dtd") == []


def test_without_a_schema_everything_is_text():
    text = """<a xmlns:i="http://www.w3.org/2001/XMLSchema-instance" n="1">
      <b>007</b><c/><b i:type="x"> 2 </b><d i:nil="true"/><e u="kg">3<!-- no -->4</e></a>"""
    expected = {"@n": "1", "b": ["007", " 2 "], "c": "", "d": None, "e": {"@u": "kg", "#text": "34"}}
    assert read(text).data == {"a": expected}


def test_the_output_schema_gives_types_and_lists():
    row = typed(
        id="integer", ok="boolean", kg="number", gone="integer", bad="number", sub={"$ref": "#/$defs/rows"}
    )
    schema = typed(a=typed(row={"$ref": "#/$defs/rows"})) | {
        "$defs": {"rows": {"type": "array", "items": row}}
    }
    text = '<a><row id="9007199254740993"><ok>0</ok><kg u="x"> 1.5 </kg><gone/><bad>NaN</bad></row></a>'
    expected = {"id": 9007199254740993, "ok": False, "kg": 1.5, "bad": "NaN", "sub": []}
    assert read(text, output_schema=schema).data == {"a": {"row": [expected]}}
    assert read("<a/>", output_schema=schema).data == {"a": {"row": []}}
    assert read("<a/>", output_schema={"type": "string"}).data == "<a/>"


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("a.row[*].n", ["5"]),
        ("a.row[].n | [0]", "5"),
        ("a.row[0:1].n", ["5"]),
        ("a.row[?n > `4`].n", [5]),
        ("a.row[?ok].n", []),
        ("length(a.row[*])", 1),
        ("a.none[*]", []),
        ("join(',', a.row.n)", "5"),
    ],
)
def test_select_gets_the_lists_that_it_reads(select, expected):
    data = read("<a><row><n>5</n><ok>false</ok></row></a>", response={"select": select}).data
    assert evaluate(select, data) == expected


@pytest.mark.parametrize("when", ["a.code", "a.code != `0`", "a.code != '0'", "!(a.ok)", "a.ok != `true`"])
def test_error_when_sees_the_types_that_it_compares(when):
    def holds(text):
        return bool(evaluate(when, read(text, response={"error_when": when}).data))

    assert not holds("<a><code>0</code><ok>true</ok></a>")
    assert holds("<a><code>E7</code><ok>false</ok></a>")


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.text(st.characters(exclude_categories=["Cs", "Cc", "Cn"], include_characters="\r\n\t<&]>")))
def test_any_text_comes_back_as_it_was_written(text):
    for charset in ("utf-8", "gbk", "iso-8859-1"):
        content = {"@b": text, "c": text}
        assert read_document(parse(decoded(document("a", content, charset), "")[0]), Shape()) == {
            "a": content
        }
