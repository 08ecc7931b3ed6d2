"""Files out of and into HTTP systems, through a running gateway."""

import asyncio
import base64
import email
import email.policy
import gzip
import hashlib
import hmac
import json
import random
from contextlib import suppress
from io import BytesIO

import pytest
from aiohttp import web

from tests.support.gateway import AdminRefused, action, new_tenant
from tests.support.services import free_port
from tests.support.upstream import eventually, upstream_server

PDF = b"%PDF-1.7\n" + random.Random(1).randbytes(700_000)
FILE = {"from": "params.file", "base64": True}


def sends(body, content_type="application/pdf", status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda _: web.Response(body=body, status=status, headers={"Content-Type": content_type, **headers})


def taking(name, schema=(), keys=(), **body):
    properties = {"file": {}, **dict(schema)}
    request = {"method": "POST", "path": f"/{name}", **body}
    return action(
        name, input_schema={"type": "object", "properties": properties}, request=request, **dict(keys)
    )


def parts_of(received):
    head = f"Content-Type: {received.headers['Content-Type']}\r\n\r\n".encode()
    parts = email.message_from_bytes(head + received.body, policy=email.policy.HTTP).iter_parts()
    return [(each.get_filename(), each.get_content_type(), each.get_payload(decode=True)) for each in parts]


async def test_a_pdf_goes_from_one_system_to_another_by_reference(shop, upstream):
    upstream.on("/get", sends(PDF, Content_Disposition="attachment; filename*=UTF-8''%E5%91%A8%E6%8A%A5.pdf"))
    await shop.register(action("get", "GET"), taking("raw", raw=FILE), taking("form", multipart={"f": FILE}))
    data = (await shop.invoke("get", wait=30)).data
    assert data == {
        "file": data["file"],
        "name": "周报.pdf",
        "content_type": "application/pdf",
        "size": len(PDF),
    }

    assert (await shop.invoke("raw", {"file": data["file"]})).ok
    (got,) = upstream.at("/raw")
    assert (got.body, got.headers["Content-Type"]) == (PDF, "application/pdf")
    assert got.headers["Content-Length"] == str(len(PDF))

    assert (await shop.invoke("form", {"file": [data["file"], "aGk="]})).ok
    assert parts_of(upstream.at("/form")[0]) == [
        ("周报.pdf", "application/pdf", PDF),
        ("f", "application/octet-stream", b"hi"),
    ]


async def stored(shop, content=PDF, name="周报.pdf", content_type="application/pdf"):
    headers = {"Content-Type": content_type}
    _, file = await shop.request(
        "POST", "/v1/files", headers=headers, params={"name": name}, data=BytesIO(content)
    )
    return file


async def content_of(shop, file):
    url = f"{shop.gateway.url}/v1/files/{file['file'].rpartition('/')[2]}"
    async with shop.http.get(url, headers={"Authorization": f"Bearer {shop.app['api_key']}"}) as response:
        return await response.read()


def cut_short(received):
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/pdf\r\nContent-Length: 999999\r\n\r\n"
    received.request.transport.write(head + PDF[:100_000])
    received.request.transport.close()
    return web.Response()


async def test_what_is_a_file_and_what_stays_text(shop, upstream):
    await shop.register(action("get", "GET"))
    octets, noise = "application/octet-stream", random.Random(2).randbytes(3000)
    for body, content_type in [
        (b"%PDF-1.4 only ASCII", octets),
        (b"%PDF-1.4 only ASCII", "application/json"),
        (b"only ASCII", "application/pdf;charset=UTF-8"),
        (noise, octets),
        (b"{" + noise, "application/x-unheard-of"),
        (bytes(100), octets),
        (b"a" * 600_000 + noise + b"\0", octets),
    ]:
        upstream.on("/get", sends(body, content_type))
        assert await content_of(shop, (await shop.invoke("get", wait=30)).data) == body
    for body, data in [
        (b'{"a": 1}', {"a": 1}),
        ("库存".encode(), "库存"),
        ('<?xml version="1.0" encoding="GBK"?><a>库存不足</a>'.encode("gbk"), {"a": "库存不足"}),
        (b"", None),
    ]:
        upstream.on("/get", sends(body, octets))
        assert (await shop.invoke("get", wait=30)).data == data
    upstream.on("/get", sends("库".encode() * 200_000, octets))
    assert (await shop.invoke("get", wait=30)).data.startswith("库库")


async def test_text_is_a_file_where_the_manifest_says_so_but_an_error_is_not(shop, upstream):
    rules = {"file": True, "error_when": "errcode != `0`", "error_message": "errmsg"}
    await shop.register(action("export", response=rules, duplicate_window=0))
    for body, content_type in [
        (b"a,b\n1,2\n", "text/csv"),
        (b'{"errcode": 0}', "application/json"),
        (PDF, "a/b"),
    ]:
        upstream.on("/export", sends(body, content_type))
        assert await content_of(shop, (await shop.invoke("export")).data) == body
    for content_type, padding in [("application/json", ""), ("application/pdf", " " * 100_000)]:
        upstream.on(
            "/export", sends(f'{{"errcode": 7, "errmsg": "No report"{padding}}}'.encode(), content_type)
        )
        reply = await shop.invoke("export")
        assert (reply.status, reply.error.message) == ("business_error", "No report")
    asked = upstream.received[0].headers
    assert (asked["Accept"], asked["Accept-Encoding"]) == ("*/*", "identity")
    upstream.on("/export", sends(b'{"message": "Gone"}', "application/pdf", 404))
    assert "Gone" in (await shop.invoke("export")).error.message
    upstream.on("/export", sends(b"<html>Sign in</html>", "text/html"))
    assert (await shop.invoke("export")).status == "unknown"


async def test_a_file_does_not_get_round_select_or_a_schema_and_is_not_dropped_by_one(shop, upstream):
    hiding = {"type": "object", "properties": {"id": {}}}
    with pytest.raises(AdminRefused, match="cannot choose its fields"):
        await shop.register(action("a", "GET", response={"file": True}, output_schema=hiding))
    binary = {"type": "string", "format": "binary"}
    await shop.register(
        action("hides", "GET", "/get", output_schema=hiding),
        action("selects", "GET", "/get", response={"select": "data"}),
        action("binary", "GET", "/get", output_schema=binary),
        action("always", "GET", "/get", output_schema=binary, response={"file": True}),
        action("reference", "GET", "/get", response={"file": True, "select": "{report: file}"}),
    )
    upstream.on("/get", sends(b"%PDF-1"))
    for name in ("hides", "selects"):
        reply = await shop.invoke(name)
        assert reply.data is None and "response.file" in reply.error.message
    for name in ("binary", "always"):
        assert await content_of(shop, (await shop.invoke(name)).data) == b"%PDF-1"
    assert (await shop.invoke("reference")).data["report"].startswith("reach://files/")


async def test_a_file_that_is_cut_off_is_fetched_again_by_a_read_and_never_by_a_write(shop, upstream):
    await shop.register(action("get", "GET"), action("make", response={"error_when": "errcode"}))
    upstream.on("/get", cut_short, sends(PDF))
    assert await content_of(shop, (await shop.invoke("get", wait=30)).data) == PDF
    upstream.on("/make", cut_short)
    reply = await shop.invoke("make")
    assert (reply.status, reply.data, len(upstream.at("/make"))) == ("success", None, 1)
    assert "cut off" in reply.warnings[0]


async def test_a_store_that_fails_half_way_fails_a_read_and_leaves_a_write_a_success(own_gateway, upstream):
    gateway = own_gateway()
    folder = gateway.home / "files"

    async def breaking_the_store(received):
        response = web.StreamResponse(headers={"Content-Type": "application/pdf"})
        await response.prepare(received.request)
        await response.write(PDF * 3)
        await eventually(lambda: [each for each in folder.glob("*/*") if each.stat().st_size])
        folder.rename(gateway.home / received.path[1:])
        folder.write_text("not a folder")
        with suppress(ConnectionError):
            await response.write_eof(PDF)
        return response

    async with new_tenant(gateway, upstream) as shop:
        await shop.register(action("get", "GET", retry={"max": 0}), action("make"))
        upstream.on("/get", breaking_the_store, sends(PDF))
        upstream.on("/make", breaking_the_store)
        read = await shop.invoke("get", wait=30)
        folder.unlink()
        write = await shop.invoke("make", wait=30)
        folder.unlink()

        assert (read.status, read.error.code, read.error.retryable) == ("system_error", "unavailable", True)
        assert (write.status, write.data, len(upstream.at("/make"))) == ("success", None, 1)
        assert "store of files" in write.warnings[0]
        assert await content_of(shop, (await shop.invoke("get", wait=30)).data) == PDF


async def test_a_compressed_file_is_stored_plain_and_only_if_its_checksum_holds(shop, upstream):
    await shop.register(action("get", "GET", retry={"max": 0}))
    upstream.on("/get", sends(gzip.compress(PDF), Content_Encoding="gzip"))
    assert await content_of(shop, (await shop.invoke("get", wait=30)).data) == PDF
    upstream.on("/get", sends(gzip.compress(PDF)[:-8] + bytes(8), Content_Encoding="gzip"))
    assert (await shop.invoke("get", wait=30)).status == "system_error"


FRAMINGS = {
    "length": lambda body: b"Content-Length: %d\r\n\r\n%s" % (len(body), body),
    "chunks": lambda body: b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(body), body),
    "close": lambda body: b"\r\n" + body,
}


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_a_gzip_stream_without_its_end_is_cut_off_whatever_its_framing_says(shop, framing):
    pdf, text = gzip.compress(PDF), gzip.compress(b"a,b\n" * 50)
    body = b""

    async def send(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Encoding: gzip\r\n")
        writer.write(FRAMINGS[framing](body))
        writer.write_eof()
        with suppress(ConnectionError):
            await reader.read()
        writer.close()

    async with await asyncio.start_server(send, "127.0.0.1", free_port()) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await shop.register(action("get", "GET", retry={"max": 0}), action("make"), base_url=url)
        for body in (pdf[:400_000], text[:-8], text + text[:15]):
            read, write = await shop.invoke("get", wait=30), await shop.invoke("make", {"n": len(body)})
            assert (read.status, write.status, write.data) == ("system_error", "success", None)
            assert "cut off" in read.error.message and "cut off" in write.warnings[0]
        body = text + text + b"\n"
        assert (await shop.invoke("get")).data == "a,b\n" * 100


async def test_a_text_file_has_the_manifests_charset_and_can_be_read(shop, upstream):
    await shop.register(action("get", "GET", response={"file": True}, encoding="gbk"))
    upstream.on("/get", sends("名,值".encode("gbk"), "text/csv"))
    data = (await shop.invoke("get")).data
    assert data["content_type"] == "text/csv; charset=gbk"
    assert (await shop.invoke("reach___read_result", {"file": data["file"]})).data == "名,值"


async def test_a_files_bare_id_is_not_sent_as_base64(shop, upstream):
    await shop.register(taking("raw", raw=FILE), taking("form", multipart={"f": FILE}))
    for name in ("raw", "form"):
        reply = await shop.invoke(name, {"file": "5c1e" * 8})
        assert reply.status == "rejected" and f"reach://files/{'5c1e' * 8}" in reply.error.message
    assert upstream.received == []


async def test_text_that_is_too_large_names_the_way_out(shop, upstream):
    await shop.register(action("get", "GET"))
    upstream.on("/get", sends(gzip.compress(b"a" * (17 << 20), 1), "text/csv", Content_Encoding="gzip"))
    assert "response.file" in (await shop.invoke("get", wait=30)).error.message


async def test_a_download_host_gets_no_credential_and_a_file_that_holds_one_is_refused(shop, upstream):
    await shop.credential("key", "s3cret-of-the-shop")
    await shop.register(action("get", "GET"), auth={"type": "bearer", "credential": "key"})
    async with upstream_server() as host:
        upstream.on("/get", sends(b"", status=302, Location=f"{host.url}/d/%E5%91%A8.pdf?sig=1"))
        host.on("/d/周.pdf", sends(PDF), sends(PDF + b"s3cret-of-the-shop"))
        assert (await shop.invoke("get", wait=30)).data["name"] == "周.pdf"
        assert "Authorization" not in host.received[0].headers
        assert "credential" in (await shop.invoke("get", wait=30)).error.message


async def test_a_base64_schema_lets_a_reference_and_a_whole_file_object_through(shop, upstream):
    pattern = {"type": "string", "pattern": "^[A-Za-z0-9+/]*={0,2}$", "maxLength": 8, "format": "byte"}
    await shop.register(
        taking("one", {"file": pattern, "note": pattern}, {"duplicate_window": 0}, raw=FILE, omit=["note"]),
        taking("many", {"file": {"type": "array", "items": pattern}}, multipart={"f": FILE}),
    )
    file = await stored(shop, b"%PDF-1", 'a"; name="b.pdf')
    for given in (file["file"], file):
        assert (await shop.invoke("one", {"file": given})).ok
    assert [each.body for each in upstream.received] == [b"%PDF-1"] * 2
    assert (await shop.invoke("many", {"file": [file, file["file"]]})).ok
    assert parts_of(upstream.received[2]) == [(file["name"], "application/pdf", b"%PDF-1")] * 2
    for params in ({"file": "not base64"}, {"file": "aGk=", "note": file["file"]}):
        assert (await shop.invoke("one", params)).error.code == "invalid_params"
    assert (await shop.invoke("one", {"file": "reach://files/" + "0" * 32})).error.code == "not_found"
    assert len(upstream.received) == 3
    for provider in ("reach", "openai", "openai-responses", "anthropic", "gemini", "openapi"):
        listed = json.dumps((await shop.request("GET", f"/v1/tools?format={provider}"))[1])
        assert listed.count("pass its reference") == 2


async def test_a_reference_in_a_base64_field_is_sent_as_base64_or_not_at_all(shop, upstream):
    encoded = {"file": {"type": "string", "contentEncoding": "base64"}}
    await shop.register(
        taking("json", encoded | {"note": {}}),
        taking("xml", encoded, xml={"Doc": {"Body": "params.file"}}),
        taking("form", encoded, form={}),
        taking("measured", encoded, json={"size": "length(params.file)"}),
        taking("text", raw="params.file"),
    )
    reference = (await stored(shop))["file"]
    assert (await shop.invoke("json", {"file": reference, "note": reference})).ok
    assert upstream.received[0].json == {"file": base64.b64encode(PDF).decode(), "note": reference}
    assert (await shop.invoke("xml", {"file": reference})).ok
    assert b"<Body>%b</Body>" % base64.b64encode(PDF) in upstream.received[1].body
    for name in ("form", "measured", "text"):
        reply = await shop.invoke(name, {"file": reference})
        assert reply.error.code == "invalid_params" and "reference" in reply.error.message
    assert len(upstream.received) == 2


async def test_a_file_is_signed_and_is_read_again_for_a_307(shop, upstream):
    await shop.credential("key", "s3cret-of-the-shop")
    headers = {"X-Signature": "{signature}", "X-Hash": "{body_sha256}"}
    auth = {"type": "hmac", "credential": "key", "message": "{path}{body}", "headers": headers}
    await shop.register(taking("put", keys={"no_effect": [307]}, multipart={"f": FILE}), auth=auth)
    upstream.on("/put", sends(b"", status=307, Location="/moved"))
    reply = await shop.invoke("put", {"file": (reference := (await stored(shop))["file"])})
    assert reply.ok and [each.path for each in upstream.received] == ["/put", "/moved"]
    for got in upstream.received:
        assert parts_of(got)[0][2] == PDF
        assert got.headers["X-Hash"] == hashlib.sha256(got.body).hexdigest()
        signed = hmac.new(b"s3cret-of-the-shop", got.path.encode() + got.body, "sha256")
        assert got.headers["X-Signature"] == signed.hexdigest()
    (call,) = await shop.trace(reply.trace_id)
    assert f"[the bytes of {reference}]" in json.dumps(call)


async def test_base64_fields_become_files_in_small_and_large_answers(shop, upstream):
    item = {"type": "object", "properties": {"content": {"type": "string"}, "fileName": {}}}
    properties = {
        "pdf": {"$ref": "#/$defs/text"},
        "id": {"$ref": "#/$defs/text"},
        "all": {"type": "array", "items": item},
    }
    schema = {"type": "object", "properties": properties, "$defs": {"text": {"type": "string"}}}
    rules = {"select": "data", "file": ["pdf", "all[].content"]}
    await shop.register(action("get", "GET", response=rules, output_schema=schema))
    for pdf in (b"%PDF-1", PDF):
        items = [
            {"content": "aGk", "fileName": "../甲.txt"},
            {"content": "data:image/png;base64,_w=="},
            {"content": ""},
        ]
        data = {"id": "7", "name": "hidden.pdf", "pdf": base64.encodebytes(pdf).decode(), "all": items}
        upstream.on("/get", {"data": data})
        result = (await shop.invoke("get", wait=30)).data
        files = [result["pdf"], *(each["content"] for each in result["all"])]
        assert (result["id"], files.pop()) == ("7", None)
        assert [(each["name"], each["content_type"], await content_of(shop, each)) for each in files] == [
            ("pdf.pdf", "application/pdf", pdf),
            ("甲.txt", "text/plain", b"hi"),
            ("content.png", "image/png", b"\xff"),
        ]


async def test_bad_base64_fails_a_read_and_leaves_a_write_its_other_fields(shop, upstream):
    rules = {"file": "pdf"}
    await shop.register(
        action("get", "GET", "/it", response=rules), action("make", path="/it", response=rules)
    )
    upstream.on("/it", {"id": 7, "pdf": "Not ready: try later."})
    assert "`pdf` is not base64" in (await shop.invoke("get", wait=30)).error.message
    reply = await shop.invoke("make")
    assert (reply.status, reply.data) == ("success", {"id": 7, "pdf": None})
    assert "not base64" in reply.warnings[0]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"response": {"file": ["a | b"]}}, "paths of base64 fields"),
        ({"response": {"file": ["data.pdf"], "select": "data"}}, "write pdf"),
        ({"response": {"file": ["pdf"], "select": "{doc: pdf}"}}, "gives no pdf"),
        ({"response": {"file": ["pfd"]}, "output_schema": {"properties": {"pdf": {}}}}, "has no pfd"),
        (
            {"response": {"file": ["n"]}, "output_schema": {"properties": {"n": {"type": "integer"}}}},
            "not a string",
        ),
        ({"response": {"file": True, "select": "data.pdf"}}, "data"),
        ({"response": {"file": True}, "deferred": {"param": "url"}}, "its job"),
    ],
)
async def test_a_mistake_in_response_file_is_refused_at_registration(shop, keys, said):
    with pytest.raises(AdminRefused, match=said):
        await shop.register(action("a", **keys))


async def test_a_file_is_sent_again_with_a_new_token(shop, upstream):
    provider = {"token_url": f"{upstream.url}/token", "client_id": "shop", "client_secret": "client-secret"}
    await shop.credential("crm", {"type": "oauth2_client_credentials", **provider})
    await shop.register(taking("put", raw=FILE), auth={"type": "bearer", "credential": "crm"})
    upstream.on("/token", *[{"access_token": f"token-{n}", "expires_in": 3600} for n in range(2)])
    upstream.on("/put", sends(b"", status=401), {"id": 1})
    assert (await shop.invoke("put", {"file": await stored(shop)}, wait=30)).data == {"id": 1}
    assert [each.body for each in upstream.at("/put")] == [PDF, PDF]
