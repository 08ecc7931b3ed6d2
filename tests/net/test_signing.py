"""The docs' schemes, checked by servers that share no code with the gateway."""

import base64
import hashlib
import hmac
import re
import time
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import call, manifest_of

PAGE = (Path(__file__).parents[2] / "docs/egress.md").read_text()
WESTERN, CHINESE = re.findall(r"```yaml\n(auth:.*?)```", PAGE, re.S)
SECRET = "s3cret-密钥"
ACTIONS = """
actions:
  - {name: query, description: A., input_schema: {type: object}, request: {method: GET, path: /订单}}
  - {name: json, description: A., input_schema: {type: object}, request: {method: POST, path: "/o?z=1&a=2"}}
  - {name: form, description: A., input_schema: {type: object}, request: {method: POST, path: /o, form: {}}}
  - name: multipart
    description: A.
    input_schema: {type: object, properties: {file: {type: string}}, additionalProperties: true}
    request: {method: POST, path: /o, multipart: {file: {from: params.file, filename: "'发票.txt'"}}}
"""
PARAMS = {"name": "张三 & Co+/=%", "a-b": "1", "a": "2", "empty": "", "file": "内容\r\n", "sign": "forged"}


async def western(request):
    path, _, query = request.raw_path.partition("?")
    stamp, nonce = request.headers["X-Timestamp"], request.headers["X-Nonce"]
    pairs = sorted(pair.split("=") for pair in query.split("&"))
    digest = hashlib.sha256(await request.read()).hexdigest()
    lines = [request.method, path, "&".join("=".join(pair) for pair in pairs), stamp, nonce, digest]
    signature = base64.b64encode(hmac.digest(SECRET.encode(), "\n".join(lines).encode(), "sha256")).decode()
    return (
        request.headers["Authorization"] == f"HMAC shop-1:{signature}" and abs(int(stamp) - time.time()) < 60
    )


async def chinese(request):
    params = [*request.query.items(), *(await request.post()).items()]
    params.remove(("sign", request.query["sign"]))
    text = "".join(k + v for k, v in sorted(p for p in params if isinstance(p[1], str) and p[1]))
    signed = request.raw_path.partition("?")[0] + text
    signature = hmac.new(SECRET.encode(), signed.encode(), "sha256").hexdigest().upper()
    recent = abs(int(request.query["timestamp"]) / 1000 - time.time()) < 60
    return request.query.getall("sign") == [signature] and request.query["app_key"] == "12345678" and recent


@pytest.mark.parametrize(
    ("auth", "verify", "name", "prefix"),
    [(WESTERN, western, "payments", "shop-1:"), (CHINESE, chinese, "mall", "")],
    ids=["western", "chinese"],
)
async def test_the_docs_schemes_satisfy_an_independent_server(shop, auth, verify, name, prefix):
    async def handle(request):
        return web.json_response({"echo": SECRET}, status=200 if await verify(request) else 403)

    app = web.Application()
    app.router.add_route("*", "/api/{rest}", handle)
    async with TestServer(app, host="127.0.0.1") as server:
        head = f"kind: http\nname: crm\nversion: 1.0.0\nbase_url: {server.make_url('/api')}\n"
        await shop.credential(name, prefix + SECRET)
        await shop.register_file("crm.yaml", head + auth + ACTIONS)
        replies = [await shop.invoke(each, PARAMS) for each in ("query", "json", "form", "multipart")]
        assert [reply.status for reply in replies] == ["success"] * 4
        assert SECRET not in repr(replies)
        await shop.credential(name, prefix + "another secret")
        assert (await shop.invoke("query", PARAMS)).error.code == "upstream_auth"


def signed(url="http://127.0.0.1:9", **keys):
    auth = {"type": "hmac", "credential": "k", "message": "{body}", "headers": {"X-Sign": "{signature}"}}
    return manifest_of({"method": "POST", "path": "/o?b=1", "multipart": {}}, url=url, auth=auth | keys)


@pytest.mark.parametrize("algorithm", ["sha256", "sha1", "sha512", "md5"])
async def test_each_algorithm_covers_the_bytes_that_arrive(wire, algorithm):
    message = "{host} {path_and_query} {content_type} {secret} {body_md5_base64} {nonce} {body}"
    manifest = signed(wire.url, algorithm=algorithm, message=message, query={"n": "{nonce}"})
    for _ in range(2):
        await call(manifest, {"note": "你好 {secret}"})
    for each in wire.received:
        md5 = base64.b64encode(hashlib.md5(each.body).digest()).decode()
        head = each.headers
        text = f"{head['Host']} {each.target} {head['Content-Type']} s3cret {md5} {each.target[-32:]} "
        assert head["X-Sign"] == hmac.digest(b"s3cret", text.encode() + each.body, algorithm).hex()
        assert "你好 {secret}".encode() in each.body
    assert len({each.target for each in wire.received}) == 2


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"message": "{timestmp}"}, "cannot have {timestmp}"),
        ({"message": "{signature}"}, "cannot have {signature}"),
        ({"query": {"s": "{secret}"}}, "cannot have {secret}"),
        ({"headers": {}}, "where the signature goes"),
    ],
)
def test_an_unusable_template_is_refused_at_registration(keys, said):
    with pytest.raises(InvalidConnector, match=said):
        signed(**keys)


async def test_a_credential_without_its_app_key_says_so(wire):
    with pytest.raises(CredentialError, match="key:secret"):
        await call(signed(wire.url, message="{app_key}"))
    assert wire.connections == 0
