"""An app: a calling agent's identity inside a tenant."""

import hashlib
import math
import secrets
import time
from dataclasses import dataclass, field
from typing import TypedDict

from agent_reach.identity.networks import Networks
from agent_reach.protocol import globs
from agent_reach.protocol.requests import User

_FIRST_ID = len("app_") + 20


class AppView(TypedDict):
    app_id: str
    tenant: str
    name: str
    scopes: list[str]
    callback_origins: list[str]
    require_signature: bool
    public_key: str | None
    old_keys_end_at: float | None
    allow_from: list[str]
    expires_at: float | None
    expired: bool
    disabled: bool
    created_at: float
    idp: str | None
    groups: list[str]
    require_user: bool
    vouch_for_users: bool


@dataclass(frozen=True, slots=True, repr=False)
class Keys:
    """What one `app create` or `app rotate` issued."""

    api_key_hash: str
    app_secret: str
    webhook_secret: str
    # With one, only an Ed25519 signature proves the app.
    public_key: str | None = None
    # The end of the overlap, for keys that have been replaced.
    ends_at: float = math.inf
    # They were given to an admin, so they may come to vouch for users.
    for_admin: bool = False


@dataclass(slots=True)
class App:
    id: str
    tenant: str
    name: str
    scopes: list[str]
    callback_origins: list[str] = field(default_factory=list)
    require_signature: bool = False
    # Empty: from anywhere.
    allow_from: list[str] = field(default_factory=list)
    expires_at: float | None = None
    disabled: bool = False
    created_at: float = 0.0
    # It proves the app's users. With `groups`, they must be in one of them.
    idp: str | None = None
    groups: list[str] = field(default_factory=list)
    require_user: bool = False
    # Its `user_id` counts as proven.
    vouch_for_users: bool = False
    # Newest first.
    keys: tuple[Keys, ...] = ()
    _granted: globs.Globs = field(init=False, repr=False)
    _sources: Networks = field(init=False, repr=False)
    # Whoever has proved it is let in at any time, and from anywhere.
    unconditional: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._granted = globs.any_of(self.scopes)
        self._sources = Networks(self.allow_from)
        limited = self.disabled or self.allow_from or self.expires_at is not None
        self.unconditional = not limited and all(keys.ends_at == math.inf for keys in self.keys)

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    def lacks(self, required: tuple[str, ...]) -> list[str]:
        """Those of the required scopes that it was not granted."""
        return [scope for scope in required if not self._granted.match(scope)]

    def admits(self, user: User) -> bool:
        """Groups are the idp's word, so they say nothing of a user for whom the app vouches."""
        return not self.groups or user.issuer == self.id or not set(self.groups).isdisjoint(user.groups)

    def may_call_from(self, address: str) -> bool:
        return not self.allow_from or address in self._sources

    def accepts(self, proof: str, now: float) -> bool:
        """Whether this hash of an API key, app secret or public key proves the app at that time."""
        for keys in self.keys:
            if now < keys.ends_at and (
                proof == keys.public_key
                if keys.public_key
                else proof == keys.app_secret or (proof == keys.api_key_hash and not self.require_signature)
            ):
                return True
        return False

    def live_keys(self) -> list[Keys]:
        now = time.time()
        return [keys for keys in self.keys if now < keys.ends_at]

    def describe(self) -> AppView:
        live = self.live_keys()
        return {
            "app_id": self.id,
            "tenant": self.tenant,
            "name": self.name,
            "scopes": self.scopes,
            "callback_origins": self.callback_origins,
            "require_signature": self.require_signature,
            "public_key": live[0].public_key if live else None,
            "old_keys_end_at": max((keys.ends_at for keys in live[1:]), default=None),
            "allow_from": self.allow_from,
            "expires_at": self.expires_at,
            "expired": self.expired,
            "disabled": self.disabled,
            "created_at": self.created_at,
            "idp": self.idp,
            "groups": self.groups,
            "require_user": self.require_user,
            "vouch_for_users": self.vouch_for_users,
        }


def token_hash(token: str) -> str:
    """Tokens are long and random, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(token.encode()).hexdigest()


def first_id(app_id: str) -> str:
    """An app that takes a deleted one's name has an id that begins with that one's.

    Idempotency keys, duplicates and totals go by this, so that making an app again frees none of them.
    """
    return app_id[:_FIRST_ID] if len(app_id) == _FIRST_ID + 8 and app_id.startswith("app_") else app_id


def new_app_id(first: str | None) -> str:
    return f"{first}{secrets.token_hex(4)}" if first else f"app_{secrets.token_hex(10)}"
