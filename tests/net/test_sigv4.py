"""AWS signatures, checked by SeaweedFS. tests/credentials/test_aws.py has them checked by moto."""

import base64
import hmac
import re
import secrets
from hashlib import sha256
from pathlib import Path

import pytest
import yaml

from agent_reach.credentials.errors import CredentialError
from agent_reach.manifest.errors import InvalidConnector
from tests.connectors.http_calls import call, manifest_of
from tests.connectors.manuals import health, register
from tests.support.gateway import action
from tests.support.seaweed import BUCKET
from tests.support.traces import request_of
from tests.support.upstream import answer

PAGE = (Path(__file__).parents[2] / "docs/reference/signing.md").read_text()
REPORTS = yaml.safe_load(re.search(r"```yaml\n(kind:.*?)```", PAGE, re.S)[1])
AUTH = REPORTS["auth"]
NAMES = ["plain.txt", "订单/五月 报表.csv", "a+b=c&d?e#f%20g;h,i:j@k$l", "(it's)*!~[1]{2}^|😀"]


async def test_the_documented_connector_stores_lists_and_reads_objects_in_s3(shop, seaweed):
    settings, folder = seaweed.settings(), secrets.token_hex(4)
    key_id, secret = settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"]
    await shop.credential("aws-reports", f"{key_id}:{secret}")
    await register(shop, REPORTS | {"name": "it", "base_url": f"{seaweed.url}/{BUCKET}"})

    def stored(key):
        return seaweed.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    for key in (f"{folder}/{name}" for name in NAMES):
        put = await shop.invoke("report.put", {"key": key, "file": base64.b64encode(key.encode()).decode()})
        assert put.status == "success", put
        assert stored(key) == key.encode()
        listed = await shop.invoke("report.list", {"prefix": key})
        assert key in str(listed.data), listed
    assert (await request_of(shop, put))["headers"]["Authorization"] == "AWS4-HMAC-SHA256 [redacted]"

    content = secrets.token_bytes(300_000)
    seaweed.client.put_object(Bucket=BUCKET, Key=f"{folder}/large", Body=content)
    got = await shop.invoke("report.get", {"key": f"{folder}/large"})
    copied = await shop.invoke("report.put", {"key": f"{folder}/copy", "file": got.data["file"]})
    assert (copied.status, stored(f"{folder}/copy")) == ("success", content)
    assert await health(shop) == "ok"

    await shop.credential("aws-reports", f"{key_id}:another-secret")
    refused = await shop.invoke("report.put", {"key": f"{folder}/no", "file": "AA=="})
    assert (refused.status, refused.error.code) == ("system_error", "upstream_auth")
    assert await health(shop) != "ok"


async def test_another_service_signs_its_path_encoded_twice(wire):
    """By the steps of AWS's specification, from what arrived."""
    request = {"method": "POST", "path": "/fn:1/{name}?b=x+y,z&a", "query": {"名": "params.name"}}
    manifest = manifest_of(request, ["name", "n"], url=wire.url, auth=AUTH | {"service": "lambda"})
    await call(manifest, {"name": "订 /+", "n": 1}, secret="id:secret")
    (sent,) = wire.received
    name = "%E8%AE%A2%20%2F%2B"
    assert sent.target == f"/fn:1/{name}?b=x%20y%2Cz&a&%E5%90%8D={name}"
    names = ["content-type", "host", "x-amz-content-sha256", "x-amz-date"]
    headers = {key.lower(): text for key, text in sent.headers.items()}
    lines = ["POST", "/fn%3A1/" + name.replace("%", "%25"), f"%E5%90%8D={name}&a=&b=x%20y%2Cz"]
    lines += [
        *(f"{each}:{headers[each]}" for each in names),
        "",
        ";".join(names),
        sha256(sent.body).hexdigest(),
    ]
    scope = [headers["x-amz-date"][:8], "eu-west-1", "lambda", "aws4_request"]
    digest = sha256("\n".join(lines).encode()).hexdigest()
    signature = b"AWS4secret"
    for step in (*scope, "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], "/".join(scope), digest])):
        signature = hmac.digest(signature, step.encode(), "sha256")
    assert headers["authorization"].endswith(f"Signature={signature.hex()}")


async def test_each_attempt_is_signed_and_no_part_of_the_keys_comes_back(shop, upstream):
    secret, token = "the/secret+key", "the-session-token=="
    await shop.credential("aws-reports", f"ASIA1:{secret}:{token}")
    await shop.register(action("get", "GET"), auth=AUTH, retry={"max": 1})
    upstream.on("/get", answer(status=503), answer([secret, token, token.encode().hex(" ")]))
    assert (await shop.invoke("get")).data == ["[redacted]"] * 3
    assert [each.headers["X-Amz-Security-Token"] for each in upstream.at("/get")] == [token] * 2
    for each in upstream.at("/get"):
        assert "=host;x-amz-content-sha256;x-amz-date;x-amz-security-token," in each.headers["Authorization"]


async def test_what_cannot_sign_says_why(monkeypatch):
    get = {"method": "GET", "path": "/"}
    for keys in ("only-a-secret", "id:", ":secret", "id:secret:to\nken"):
        with pytest.raises(CredentialError, match="must read ACCESS_KEY_ID:SECRET_ACCESS_KEY"):
            await call(manifest_of(get, auth=AUTH), secret=keys)
    monkeypatch.setattr("agent_reach.connectors.http.service.find_spec", lambda name: None)
    with pytest.raises(InvalidConnector, match=r"install agent-reach-gateway\[aws\]"):
        manifest_of(get, auth=AUTH)
