"""Settings, from `AGENT_REACH_*` environment variables."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    NonNegativeFloat,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from agent_reach.catalog.versions import Defaults
from agent_reach.identity.networks import proxy_network
from agent_reach.ledger.retention import MIN_TASK_RETENTION
from agent_reach.ledger.webhooks import DELAYS, Destination

_DEFAULTS = Defaults()
_WEEK = 7 * 86400.0


def _listed(value: object) -> object:
    return value.strip("[] ").split(",") if isinstance(value, str) else value


def _origin(url: HttpUrl) -> HttpUrl:
    if url.path != "/" or url.query or url.username:
        raise ValueError("must be origins with no path, such as https://clients.example.com")
    return url


class CannotStart(Exception):
    """The message names the cause and the fix."""


class Settings(BaseSettings):
    """The text under each field is its entry in docs/reference/settings.md, which `make docs` writes."""

    model_config = SettingsConfigDict(env_prefix="AGENT_REACH_", env_ignore_empty=True)

    database_url: SecretStr | None = None
    """PostgreSQL, as `postgresql://user:password@host/name`. [`move`](backup.md) takes a SQLite database
    there. Default: SQLite, in the home folder."""
    redis_url: SecretStr | None = None
    """The Redis or Valkey through which [several nodes](cluster.md) share counts, nonces and news of
    writes."""
    files_url: str | None = None
    """A bucket for [the bytes of files](file-store.md), as `s3://bucket/prefix`. Default: the home folder
    with SQLite, or else PostgreSQL."""
    master_key: SecretStr | None = None
    """The key that [encrypts stored data](encryption.md): at least 32 random characters, or a key in Vault or
    AWS KMS. Default: the file `master.key`."""
    old_master_key: SecretStr | None = None
    """The master key that is being [rotated away from](encryption.md). Default: the file `master.key.old`."""
    admin_token: SecretStr | None = Field(None, min_length=16)
    """The [first operator's](operators.md) token, of at least 16 random characters. It replaces the one that
    they had. Default: the file `admin.token`."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(str.lower)] = "info"
    """The least level that is logged: `debug`, `info`, `warning` or `error`."""
    drain_timeout: float = Field(30.0, ge=0)
    """How long a stopping gateway waits for calls under way. Keep it above your longest write, because a
    write that is cut short becomes `unknown`."""

    tls_cert: Path | None = None
    """The certificate chain, as a PEM file. With it and its key, both ports speak only [TLS](tls.md)."""
    tls_key: Path | None = None
    """The certificate's private key, as a PEM file."""
    trusted_proxies: Annotated[
        tuple[Annotated[str, AfterValidator(proxy_network)], ...], NoDecode, BeforeValidator(_listed)
    ] = ()
    """The addresses or networks of [proxies](tls.md) whose `X-Forwarded-For` and `X-Forwarded-Proto` are
    believed."""

    public_url: HttpUrl | None = None
    """The agents' port as browsers and outside systems reach it. Links and [completion
    URLs](tasks.md#notices) begin with it. Default: where it listens."""
    client_origins: Annotated[
        tuple[Annotated[HttpUrl, AfterValidator(_origin)], ...], NoDecode, BeforeValidator(_listed)
    ] = ()
    """Private origins at which [OAuth clients](oauth.md) may have their metadata documents."""
    alert_url: HttpUrl | None = None
    """Where to post [alerts](alerts.md)."""
    alert_secret: SecretStr | None = None
    """Signs alerts, and is required with their URL. Make one with `echo whsec_$(openssl rand -base64 32)`."""
    task_concurrency: int = Field(32, ge=1, le=10_000)
    """How many queued tasks one process runs at once, for each connector of each tenant."""
    mcp_programs: int = Field(32, ge=1, le=10_000)
    """How many [programs of MCP servers](mcp-state.md) one process keeps for callers. Too low, and they lose
    their state."""
    callback_delays: Annotated[tuple[NonNegativeFloat, ...], NoDecode, BeforeValidator(_listed)] = DELAYS
    """The gaps between the tries of a [callback](tasks.md#callbacks)."""
    task_retention: float = Field(_WEEK, ge=MIN_TASK_RETENTION)
    """How long a settled task and its idempotency key are [kept](tasks.md#retention)."""
    trace_retention: float = Field(_WEEK, gt=0)
    """How long a [trace](traces.md) is kept."""
    search_model: str | None = None
    """A model's Hugging Face id or folder. With it, [tool search](search.md) ranks by meaning as well as by
    words."""

    async_timeout: float = Field(_DEFAULTS.async_timeout, gt=0, le=30 * 86400)
    """The `async_timeout` of a manifest that sets none."""
    timeout: float | None = Field(None, gt=0, le=86400)
    """The [`timeout`](manifests.md#timeouts-retries-and-sizes) of a manifest that sets none. Default: 30 for
    a read, and `async_timeout` for a write."""
    retries: int = Field(_DEFAULTS.retries, ge=0, le=10)
    """The `retry.max` of a manifest that sets none."""
    max_response_bytes: int = Field(_DEFAULTS.max_response_bytes, ge=64, le=16 * 1024 * 1024)
    """The `max_response_bytes` of a manifest that sets none."""

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.timeout, self.retries, self.max_response_bytes, async_timeout=self.async_timeout)

    @property
    def alert_webhook(self) -> Destination | None:
        if self.alert_url is None:
            return None
        secret = self.alert_secret.get_secret_value() if self.alert_secret else ""
        if not re.fullmatch(r"whsec_(?:[A-Za-z0-9+/]{4}){8,}(?:[A-Za-z0-9+/]{2,3}=*)?", secret):
            raise CannotStart(
                "AGENT_REACH_ALERT_URL needs AGENT_REACH_ALERT_SECRET, to sign with: "
                "make one with `echo whsec_$(openssl rand -base64 32)`"
            )
        return Destination(str(self.alert_url), secret)


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (f"AGENT_REACH_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise CannotStart("; ".join(problems)) from None
