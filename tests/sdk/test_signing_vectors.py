"""The vectors that the Node.js SDK is tested against too."""

import json
from datetime import datetime
from pathlib import Path

import pytest
from standardwebhooks import webhooks

from agent_reach import InvalidCallback, verify_callback
from agent_reach.identity.public_keys import verifies
from agent_reach.protocol.signing import signature, signed_bytes
from agent_reach.sdk.signers import with_private_key

VECTORS = json.loads((Path(__file__).parents[1] / "signing_vectors.json").read_bytes())


class Stopped(datetime):
    @classmethod
    def now(cls, tz=None):
        return cls.fromtimestamp(VECTORS["now"], tz)


@pytest.mark.parametrize("vector", VECTORS["requests"], ids=lambda vector: vector["name"])
def test_a_request_is_signed_as_its_vector_says(vector):
    names = ("app_id", "timestamp", "nonce", "method", "target", "idempotency_key")
    message = signed_bytes(**{name: vector[name] for name in names}, body=vector["body"].encode())
    assert signature(vector["app_secret"], message) == vector["signature"]
    keys = VECTORS["ed25519"]
    pem = f"-----BEGIN PRIVATE KEY-----\n{keys['private_key_pkcs8']}\n-----END PRIVATE KEY-----"
    assert with_private_key(pem)(message) == vector["ed25519_signature"]
    assert verifies(keys["public_key"], vector["ed25519_signature"], message)
    assert not verifies(keys["public_key"], vector["ed25519_signature"], message + b" ")


@pytest.mark.parametrize("vector", VECTORS["callbacks"], ids=lambda vector: vector["name"])
def test_a_callback_is_judged_as_its_vector_says(vector, monkeypatch):
    monkeypatch.setattr(webhooks, "datetime", Stopped)
    callback = vector["body"].encode(), vector["headers"], vector["webhook_secret"]
    if vector["valid"]:
        assert verify_callback(*callback).result.data == {"id": 2**53 + 1, "title": "打印机"}
    else:
        with pytest.raises(InvalidCallback):
            verify_callback(*callback)
