import xml.etree.ElementTree as ET

import pytest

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
