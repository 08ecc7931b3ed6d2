"""Uploads and downloads, as clients that are hasty, slow or gone make them."""

import asyncio
import hashlib
import random
import re
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from email.message import Message
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import aiohttp
import pytest

from agent_reach import Client
from agent_reach.api import files
from agent_reach.api.downloads import disposition
from agent_reach.protocol.replies import Refusal
from agent_reach.sdk.signers import signed_headers, with_secret
from tests.connectors.stored_files import cut_short, download, sending, upload
from tests.support.services import free_port, program
from tests.support.upstream import eventually

CONTENT = random.Random(1).randbytes(1_300_000)


def path_of(reference):
    return f"/v1/files/{reference.rpartition('/')[2]}"


def get(shop, reference):
    headers = {"Authorization": f"Bearer {shop.app['api_key']}"}
    return shop.http.get(shop.gateway.url + path_of(reference), headers=headers)


def stored(shop):
    return set((Path(shop.gateway.home) / "files").glob("*/*"))


@asynccontextmanager
async def begun(shop, *fields, key=None, line="POST /v1/files?name=a.bin"):
    """A request of which only the head was sent."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(shop.gateway.url).port)
    head = [f"{line} HTTP/1.1", "Host: gateway", f"Authorization: Bearer {key or shop.app['api_key']}"]
    writer.write("\r\n".join([*head, *fields, "", ""]).encode())
    try:
        async with asyncio.timeout(20):
            yield reader, writer
    finally:
        writer.transport.abort()


async def test_a_chunked_upload_comes_back_as_an_inert_attachment(each_shop):
    async def chunks():
        yield CONTENT[:7]
        yield CONTENT[7:]

    shop, name = each_shop, '周报 "3".html'
    _, file = await shop.request(
        "POST", "/v1/files", None, {"Content-Type": "text/html"}, params={"name": name}, data=chunks()
    )
    assert file == {"file": file["file"], "name": name, "content_type": "text/html", "size": len(CONTENT)}
    async with get(shop, file["file"]) as got:
        assert await got.read() == CONTENT
    assert (got.content_disposition.type, got.content_disposition.filename) == ("attachment", name)
    assert got.headers["X-Content-Type-Options"] == "nosniff"
    assert got.headers["Content-Security-Policy"].startswith("sandbox;")
    assert await download(shop, await upload(shop, b"")) == b""


@pytest.mark.parametrize(
    "name", ['a"; filename="b.exe', "a\r\nSet-Cookie: b=1", "../..\\a", "a\u202efdp.exe", "%0a"]
)
def test_a_name_stays_text(name):
    header = Message()
    header["Content-Disposition"] = value = disposition(name)
    assert re.fullmatch(
        r"""attachment; filename="[^"\\/%;]*"; filename\*=UTF-8''[\w%.~-]*""", value, re.ASCII
    )
    assert header.get_content_disposition() == "attachment"
    assert re.fullmatch(r"[^\r\n/\\\u202e]+", unquote(value.rpartition("''")[2]))


async def test_foreign_deleted_and_malformed_ids_look_alike(shop):
    other, foreign, deleted = await shop.new_app("*"), await upload(shop, b"a"), await upload(shop, b"b")
    assert (await shop.request("DELETE", path_of(deleted)))[1] == {"file": deleted, "deleted": True}
    malformed = [(f"/v1/files/{each}", None) for each in ("%00", "a%2Fb", "报告", "x" * 3000, "%ff", "")]
    for path, app in [(path_of(foreign), other), (path_of(deleted), None), *malformed]:
        for method in ("GET", "DELETE"):
            status, reply = await shop.request(method, path, app)
            assert (status, reply["error"]["code"]) == (404, "not_found"), path
    assert await download(shop, foreign) == b"a"


async def test_a_refusal_needs_no_byte_of_the_body(shop):
    for key, size, status in [("ark_wrong", 5, b"401"), (None, 10**12, b"413")]:
        for expect in ([], ["Expect: 100-continue"]):
            async with begun(shop, f"Content-Length: {size}", *expect, key=key) as (reader, _):
                head = await reader.readuntil(b"\r\n\r\n")
            assert head.split()[1] == status
            # Or the next request would be taken for the rest of the body.
            assert b"connection: close" in head


async def test_a_client_that_sends_all_before_it_reads_still_hears_its_refusal(shop):
    async with begun(shop, f"Content-Length: {8 * len(CONTENT)}", key="ark_wrong") as (reader, writer):
        writer.write(8 * CONTENT)
        await writer.drain()
        assert b'"unauthenticated"' in await reader.read()


@pytest.mark.parametrize("how", ["vanishes", "is disabled"])
async def test_nothing_is_kept_of_an_upload_whose_client(shop, how):
    before = stored(shop)
    async with begun(shop, f"Content-Length: {len(CONTENT)}", "Expect: 100-continue") as (reader, writer):
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        writer.write(CONTENT[:-1])
        [begun_file] = await eventually(lambda: stored(shop) - before)
        if how == "is disabled":
            await shop.admin("POST", f"apps/{shop.app['app_id']}/disable")
            writer.write(CONTENT[-1:])
            assert b" 401 " in await reader.readline()
    await eventually(lambda: not begun_file.exists())


@pytest.mark.parametrize(("piece", "arrives"), [(files.SLOWEST * 20, True), (1, False)])
async def test_an_upload_may_take_long_but_not_trickle(monkeypatch, piece, arrives):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(files, "time", clock)

    async def receive():
        clock.now += 20
        await asyncio.sleep(0.001)
        return {"type": "http.request", "body": bytes(piece), "more_body": clock.now < 600}

    body = files._body(receive, SimpleNamespace(refusal=lambda: None), None)
    if arrives:
        assert sum([len(chunk) async for chunk in body]) == 30 * piece
    else:
        with pytest.raises(Refusal, match="did not arrive"):
            [chunk async for chunk in body]


async def test_a_signature_covers_the_bytes(shop):
    app, sha256 = await shop.new_app("*", require_signature=True), hashlib.sha256(b"true").hexdigest()

    async def send(signed, body, sent=None):
        headers = signed_headers(app["app_id"], with_secret(app["app_secret"]), "POST", signed, b"")
        async with shop.http.post(shop.gateway.url + (sent or signed), headers=headers, data=body) as answer:
            return answer.status

    target, before = f"/v1/files?name=a&sha256={sha256}", stored(shop)
    assert await send(target, b"fake") == 400
    assert await send(target, b"fake", target.replace(sha256, hashlib.sha256(b"fake").hexdigest())) == 401
    assert await send("/v1/files?name=a", b"fake") == 401
    assert stored(shop) <= before
    assert await send(target, b"true") == 200


async def test_a_download_that_fails_never_looks_whole(shop):
    reference = await upload(shop, CONTENT)
    cut_short(shop, reference, 1)
    with pytest.raises(aiohttp.ClientPayloadError):
        await download(shop, reference)
    cut_short(shop, reference, 0)
    assert (await shop.request("GET", path_of(reference)))[0] == 503


async def test_a_download_stops_when_its_app_is_disabled(shop):
    # More than the sockets between them hold.
    reference = await upload(shop, content := 24 * CONTENT)
    async with begun(shop, line=f"GET {path_of(reference)}") as (reader, _):
        assert b" 200 " in await reader.readline()
        await shop.admin("POST", f"apps/{shop.app['app_id']}/disable")
        assert len(await reader.read()) < len(content)


async def test_curl_needs_no_options(shop, tmp_path):
    (file := tmp_path / "report.pdf").write_bytes(CONTENT)

    def curl(*how):
        key, url = f"Authorization: Bearer {shop.app['api_key']}", f"{shop.gateway.url}/v1/files?name=r.pdf"
        command = [program("curl"), "-s", "--noproxy", "*", "-H", key, *how, url]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout

    for how in (["--data-binary", f"@{file}"], ["-X", "POST", "-T", file]):
        assert f'"content_type":"application/pdf","size":{len(CONTENT)}' in curl(*how)
    assert "--data-binary" in curl("-F", f"file=@{file}")
    assert "media type" in curl("-d", "a", "-H", "Content-Type: pdf")
    assert "Content-Encoding" in curl("-d", "a", "-H", "Content-Encoding: gzip")


async def test_the_documented_proxy_lets_files_through(shop, tmp_path):
    [server] = re.findall(
        r"```nginx\n(.*?)```", (Path(__file__).parents[2] / "docs/reference/tls.md").read_text(), re.S
    )
    nginx, port = program("nginx", "/usr/sbin"), free_port()
    server = re.sub(r"ssl_certificate.*", "", server).replace("443 ssl", f"127.0.0.1:{port}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
        + "".join(f"{each}_temp_path {each};" for each in kinds)
        + server.replace("http://127.0.0.1:8080", shop.gateway.url)
        + "}"
    )
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            await eventually((tmp_path / "nginx.pid").exists)
            url, app = f"http://127.0.0.1:{port}", shop.app
            async with Client(url, app["app_id"], app["app_secret"], shop.name) as reach:
                assert await reach.download(await reach.upload(CONTENT, "周报 1.pdf")) == CONTENT
        finally:
            proxy.terminate()


async def test_a_tenant_has_only_so_many_uploads_at_once(shop):
    async with AsyncExitStack() as stalled:
        for _ in range(files.MAX_UPLOADS):
            reader, _ = await stalled.enter_async_context(
                begun(shop, "Content-Length: 9", "Expect: 100-continue")
            )
            assert b" 100 " in await reader.readline()
        assert (await shop.request("POST", "/v1/files?name=a", data=b"a"))[0] == 503

    async def has_room():
        return (await shop.request("POST", "/v1/files?name=a", data=b"a"))[0] == 200

    await eventually(has_room)


async def test_a_name_reaches_a_system_without_its_folders(shop):
    form = {"method": "POST", "path": "/send", "multipart": {"doc": {"from": "params.doc", "base64": True}}}
    await shop.register(sending(request=form))
    assert (await shop.invoke("doc.send", {"doc": await upload(shop, b"a", "../..\\a\r\n.txt")})).ok
    assert b'; filename="a__.txt"\r\n' in shop.upstream.received[0].body
