"""The docs' schemes, checked by servers that share no code with the gateway."""

import base64
import hashlib
import hmac
import json
import re
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from agent_reach.connectors.http import KIND, signing
from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import call, invocation_of, manifest_of, run

PAGE = (Path(__file__).parents[2] / "docs/reference/signing.md").read_text()
WESTERN, CHINESE, WECHAT, TAOBAO, BAIDU = re.findall(r"```yaml\n(auth:.*?)```", PAGE, re.S)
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
        ({"type": "hash"}, "put {secret} in `message`"),
        ({"fields": {"sign": "{signature}"}}, "`fields` change the body"),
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


def params_in(received):
    """Those of its query and its body, each name once."""
    body, pairs = received.body.decode(), parse_qsl(received.target.partition("?")[2])
    if body.startswith("<"):
        pairs += [(each.tag, each.text) for each in ElementTree.fromstring(body)]
    else:
        pairs += json.loads(body).items() if body.startswith("{") else parse_qsl(body)
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


async def test_the_docs_hashes_give_the_signatures_that_their_vendors_publish(wire, monkeypatch):
    order = {"appid": "wxd930ea5d5a258f4f", "mch_id": "10000100", "device_info": "1000", "body": "test"}
    order |= {"attach": "", "sign": "forged"}
    item = {"method": "taobao.item.seller.get", "format": "json", "v": "2.0", "num_iid": 11223344}
    item["fields"] = "num_iid,title,nick,price,num"
    words = {"q": "apple", "from": "en", "to": "zh", "sign": "forged"}
    keys = {"wechat-pay": "192006250b4c09247ec02edce69f6a2d", "baidu": "2015063000000001:12345678"}
    keys |= {"taobao": "12345678:helloworld", "taobao-session": "test"}
    get, post = {"method": "GET", "path": "/"}, {"method": "POST", "path": "/"}
    form, xml = post | {"form": {}}, post | {"xml": {"xml": {name: f"params.{name}" for name in order}}}

    async def lend(name, scope):
        return keys[name]

    # 2016-01-01 12:00:00 in Beijing.
    clock = SimpleNamespace(time_ns=lambda: 1451620800 * 10**9, strftime=time.strftime, gmtime=time.gmtime)
    monkeypatch.setattr(signing, "time", clock)
    for auth, requests, params, nonce, published in [
        (WECHAT, [xml, post, form], order, "ibuaiVcKdpRxkhJA", "9A0A8659F005D6984697E2CA0A9CF3B7"),
        (TAOBAO, [get, form], item, "", "66987CB115214E59E6EC978214934FB8"),
        (BAIDU, [get, form], words, "1435660288", "f89f9594663708c1605f3d736d01d2d4"),
    ]:
        monkeypatch.setattr(signing, "secrets", SimpleNamespace(token_hex=lambda _, nonce=nonce: nonce))
        for request in requests:
            manifest = manifest_of(request, params, url=wire.url, **yaml.safe_load(auth))
            invocation = invocation_of(manifest.actions[0], params)
            await run(manifest, replace(invocation, get_credential=lend))
            sent = params_in(wire.received[-1])
            assert sent["sign"] == published, request
            shown = KIND.describe(manifest, invocation)
            assert "sign" in str(shown) and "forged" not in str(shown) and "redacted" in str(shown)


async def test_a_hash_covers_the_text_of_an_xml_body_and_not_its_escapes(wire):
    request = {"method": "POST", "path": "/", "xml": {"xml": {"body": "params.body"}}}
    await call(manifest_of(request, ["body"], url=wire.url, **yaml.safe_load(WECHAT)), {"body": "茶 & <杯>"})
    sent = params_in(wire.received[0])
    message = f"body=茶 & <杯>&nonce_str={sent['nonce_str']}&key=s3cret"
    assert sent["sign"] == hashlib.md5(message.encode()).hexdigest().upper()
