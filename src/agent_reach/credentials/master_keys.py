"""The master key, which wraps data keys: a local secret, a Vault transit key or an AWS KMS key."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import ValidationError

from agent_reach.credentials.aws_client import AwsClient, region_of
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.vault_client import VaultAccess, VaultClient
from agent_reach.net.addresses import OffLimits
from agent_reach.store.cipher import decrypt, encrypt

SHORTEST_SECRET = 32
_VAULT_VARIABLES = {
    "address": "VAULT_ADDR",
    "token": "VAULT_TOKEN",
    "role_id": "VAULT_ROLE_ID",
    "secret_id": "VAULT_SECRET_ID",
    "namespace": "VAULT_NAMESPACE",
    "ca": "VAULT_CACERT",
}


class MasterKeyError(Exception):
    """The message names the cause and the fix, and holds no secret."""


class MasterKey(Protocol):
    """Both methods raise `CredentialError`. A wrapped key opens only under the id that it was wrapped for."""

    # No secret. It begins with the provider and a colon.
    name: str

    async def wrap(self, key: bytes, key_id: str) -> str: ...

    async def unwrap(self, wrapped: str, key_id: str) -> bytes: ...


def master_key(text: str, environment: Mapping[str, str]) -> MasterKey:
    # A key that was moved from its file into the environment often brings its line break along.
    text = text.strip()
    if found := re.fullmatch(r"vault://((?:\w[\w.-]*/)+)(\w[\w.-]*)", text):
        # Only whoever starts the gateway chooses this address.
        vault = VaultClient(_vault_access(environment), OffLimits.none())
        return _Transit(text, found[1].rstrip("/"), found[2], vault)
    if found := re.fullmatch(r"aws-kms://([\w:/-]+)", text):
        return _Kms(text, found[1])
    # Taken for a secret, a mistyped reference would be a key that anyone can guess.
    if "://" in text or re.match(r"(?i)(vault|aws|aws.?kms|kms|arn):|alias/", text):
        raise MasterKeyError("a reference must be vault://MOUNT/KEY or aws-kms://KEY")
    if len(text) < SHORTEST_SECRET:
        raise MasterKeyError(
            f"a local key has at least {SHORTEST_SECRET} characters: make one with `openssl rand -base64 32`"
        )
    return _Local(text.encode(errors="surrogateescape"))


class _Local:
    def __init__(self, secret: bytes) -> None:
        self._key = AESGCM(HKDF(SHA256(), 32, None, b"agent-reach master key").derive(secret))
        self.name = f"local:{HKDF(SHA256(), 6, None, b'agent-reach fingerprint').derive(secret).hex()}"

    async def wrap(self, key: bytes, key_id: str) -> str:
        return encrypt(self._key, key, key_id)

    async def unwrap(self, wrapped: str, key_id: str) -> bytes:
        try:
            return decrypt(self._key, wrapped, key_id)
        except (InvalidTag, ValueError):
            raise CredentialError("the stored data key is damaged") from None


class _Transit:
    def __init__(self, name: str, mount: str, key: str, vault: VaultClient) -> None:
        self.name, self._mount, self._key, self._vault = name, mount, key, vault

    async def wrap(self, key: bytes, key_id: str) -> str:
        return await self._ask("encrypt", {"plaintext": _base64(key)}, key_id, "ciphertext")

    async def unwrap(self, wrapped: str, key_id: str) -> bytes:
        return base64.b64decode(await self._ask("decrypt", {"ciphertext": wrapped}, key_id, "plaintext"))

    async def _ask(self, operation: str, body: dict[str, str], key_id: str, wanted: str) -> str:
        path, bound = f"{self._mount}/{operation}/{self._key}", {"associated_data": _base64(key_id.encode())}
        data = (await self._vault.request("POST", path, body | bound)).get("data")
        if isinstance(data, dict) and isinstance(text := data.get(wanted), str):
            return text
        raise CredentialError(f"{self._mount} is not a transit engine")


class _Kms:
    def __init__(self, name: str, key: str) -> None:
        self.name, self._key, self._kms = name, key, AwsClient("kms", region_of(key), OffLimits.none())

    async def wrap(self, key: bytes, key_id: str) -> str:
        return _base64(await self._ask("encrypt", {"Plaintext": key}, key_id, "CiphertextBlob"))

    async def unwrap(self, wrapped: str, key_id: str) -> bytes:
        return await self._ask("decrypt", {"CiphertextBlob": base64.b64decode(wrapped)}, key_id, "Plaintext")

    async def _ask(self, operation: str, params: dict[str, bytes], key_id: str, wanted: str) -> bytes:
        context = {"agent-reach-data-key": key_id}
        answer = await self._kms.call(operation, KeyId=self._key, EncryptionContext=context, **params)
        if isinstance(blob := answer.get(wanted), bytes):
            return blob
        raise CredentialError("the answer was not one of KMS's; check the endpoint")


def _vault_access(environment: Mapping[str, str]) -> VaultAccess:
    given = {field: environment[name] for field, name in _VAULT_VARIABLES.items() if environment.get(name)}
    try:
        if "ca" in given:
            given["ca"] = Path(given["ca"]).read_text(errors="replace")
        return VaultAccess.model_validate(given)
    except OSError as error:
        raise MasterKeyError(f"VAULT_CACERT cannot be read ({error.strerror})") from None
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise MasterKeyError("set either VAULT_TOKEN, or VAULT_ROLE_ID and VAULT_SECRET_ID") from None
        raise MasterKeyError(f"{_VAULT_VARIABLES[str(first['loc'][0])]}: {first['msg']}") from None


def _base64(raw: bytes) -> str:
    return base64.b64encode(raw).decode()
