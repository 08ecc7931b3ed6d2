"""A secret in AWS Secrets Manager: read when needed, and kept for a short while."""

from typing import Annotated, Any, Literal, Self

from pydantic import StringConstraints, model_validator

from agent_reach.credentials.aws_client import AwsClient, AwsKeys, region_of
from agent_reach.credentials.cached import CachedProvider, CacheTime, Key, trimmed, value_under
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import (
    Provider,
    ProviderConfig,
    ProviderContext,
    ProviderUrl,
    Secret,
    Text,
)
from agent_reach.protocol import jsonio

Region = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[a-z]+(-[a-z0-9]+){1,4}$")]
_HeaderText = Annotated[Secret, StringConstraints(pattern=r"^[!-~]+$")]


class AwsSecretConfig(ProviderConfig):
    type: Literal["aws_secrets_manager"]
    # Its name or ARN.
    secret_id: Annotated[Text, StringConstraints(max_length=2048)]
    # Default: the ARN's.
    region: Region | None = None
    # For a secret that is a JSON object.
    key: Key | None = None
    version_stage: Annotated[Text, StringConstraints(max_length=256)] = "AWSCURRENT"
    # AWS charges for each read.
    cache: CacheTime = 60.0
    endpoint_url: ProviderUrl | None = None
    access_key_id: _HeaderText | None = None
    secret_access_key: Secret | None = None
    session_token: _HeaderText | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        keys = (self.access_key_id, self.secret_access_key)
        if not all(keys) and (any(keys) or self.session_token):
            raise ValueError(
                "give both access_key_id and secret_access_key, or no keys for the gateway's own identity"
            )
        if not (self.region or region_of(self.secret_id)):
            raise ValueError("give a region, such as eu-west-1, or the secret's ARN as secret_id")
        return self

    @property
    def touches_host(self) -> bool:
        """It acts as the gateway's own AWS identity, which may read any tenant's secrets."""
        return self.access_key_id is None

    def secrets(self) -> list[str]:
        return [each for each in (self.secret_access_key, self.session_token) if each]

    def open(self, context: ProviderContext) -> Provider:
        return _AwsSecret(self, context)


class _AwsSecret(CachedProvider):
    def __init__(self, config: AwsSecretConfig, context: ProviderContext) -> None:
        super().__init__(context)
        self._config = config
        keys = None
        if config.access_key_id and config.secret_access_key:
            keys = AwsKeys(config.access_key_id, config.secret_access_key, config.session_token)
        endpoint = str(config.endpoint_url) if config.endpoint_url else None
        region = config.region or region_of(config.secret_id)
        self._aws = AwsClient("secretsmanager", region, context.off_limits, endpoint, keys)

    async def read(self) -> tuple[str, float]:
        config = self._config
        answer = await self._aws.call(
            "get_secret_value", SecretId=config.secret_id, VersionStage=config.version_stage
        )
        return _value_in(_text_of(answer), config.key), config.cache


def _text_of(answer: dict[str, Any]) -> str:
    try:
        text = answer.get("SecretString") or answer.get("SecretBinary", b"").decode()
    except UnicodeDecodeError:
        raise CredentialError("its AWS secret is not UTF-8 text; store it as text") from None
    if not isinstance(text, str) or not (text := trimmed(text)):
        raise CredentialError("AWS gave no value for its secret; check the secret and the endpoint")
    return text


def _value_in(text: str, key: Key | None) -> str:
    if key is None:
        return text
    try:
        fields = jsonio.loads(text.encode(errors="replace"))
    except jsonio.JsonError:
        fields = None
    if not isinstance(fields, dict):
        raise CredentialError("its AWS secret is not a JSON object; remove `key` to use all of it")
    return value_under(fields, key, "its AWS secret")
