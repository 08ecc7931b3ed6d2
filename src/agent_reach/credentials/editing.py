"""What can be changed in a credential while its stored secret stays, and by whom.

Whoever edits need not know that secret, so an edit must give them no way to it.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from agent_reach.credentials.providers import ProviderConfig
from agent_reach.protocol.replies import Refusal

_OAUTH = ("scope", "auth_method", "timeout")
_VAULT = ("address", "namespace", "approle_mount", "ca", "other_addresses")
# What is not listed is never shown, as it is a secret or may hold one.
_SETTINGS = {
    "env": ("variable",),
    "file": ("path", "cache"),
    "oauth2_client_credentials": ("token_url", "client_id", *_OAUTH),
    # Its tokens belong to its endpoint and client, and the first refresh token is spent.
    "oauth2_refresh_token": _OAUTH,
    "oauth2_jwt_bearer": ("token_url", "issuer", "subject", "audience", "key_id", "scope", "timeout"),
    "token_endpoint": ("token", "expires_in", "timeout"),
    # Its grants belong to its endpoints and client too.
    "oauth2_user": (*_OAUTH, "issuer"),
    "user_secret": ("label",),
    "vault_kv": (*_VAULT, "mount", "path", "key", "cache"),
    "vault_dynamic": (*_VAULT, "path", "key", "token_role", "ttl"),
    "vault_token": (*_VAULT, "policies", "token_role", "ttl"),
    "aws_secrets_manager": ("endpoint_url", "region", "secret_id", "key", "version_stage", "cache"),
}
# The others choose where the secret goes, or what is read with it.
_FOR_MAINTAINERS = frozenset({*_OAUTH, "cache", "ttl", "label"})
_ADDRESSES = frozenset({"token_url", "address", "endpoint_url"})
ORIGINS = _ADDRESSES | {"ca", "audience", "other_addresses"}


def settings_of(config: ProviderConfig) -> dict[str, Any]:
    """An address is given without its query, which may hold a key."""
    stored = config.model_dump(mode="json")
    return {
        name: stored[name].partition("?")[0] if name in _ADDRESSES and stored[name] else stored[name]
        for name in _SETTINGS.get(config.type, ())
    }


def editable(config: ProviderConfig, by_admin: bool) -> list[str]:
    return [name for name in _SETTINGS.get(config.type, ()) if by_admin or name in _FOR_MAINTAINERS]


def edited(
    config: ProviderConfig, changes: Mapping[str, Any], *, by_admin: bool, allow_new_origin: bool
) -> ProviderConfig:
    """None puts a setting back to its default. Raises `Refusal`."""
    shown = settings_of(config)
    if unknown := changes.keys() - shown.keys():
        raise Refusal(
            "invalid_request",
            f"{min(unknown)} cannot be edited. The settings that can: {', '.join(shown) or 'none'}. "
            "For anything else, use `credential set`.",
        )
    changes = {name: value for name, value in changes.items() if value != shown[name]}
    for name in changes:
        if name not in editable(config, by_admin):
            raise Refusal(
                "forbidden",
                f"{name} decides where the stored secret goes or what it reads, so only an admin may edit "
                "it. Ask one, or give the secret again with `credential set`.",
            )
        if name in ORIGINS and not allow_new_origin:
            raise Refusal(
                "forbidden",
                f"Another {name} may send the stored secret elsewhere. If it may go there, add "
                "--allow-new-origin.",
                field="allow_new_origin",
            )
    kept = {name: value for name, value in config.model_dump(mode="json").items() if name not in changes}
    try:
        return config.model_validate(kept | {n: value for n, value in changes.items() if value is not None})
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        name = str(fault["loc"][0]) if fault["loc"] else next(iter(changes))
        cause = fault["msg"].removeprefix("Value error, ")
        raise Refusal("invalid_request", f"{name}: {cause}.", field=name) from None
