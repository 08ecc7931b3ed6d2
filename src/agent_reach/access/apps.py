"""An app: a calling agent's identity inside a tenant."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import Any

from agent_reach.protocol import globs


@dataclass(slots=True)
class App:
    id: str
    tenant: str
    name: str
    scopes: list[str]
    callback_origins: list[str] = field(default_factory=list)
    require_signature: bool = False
    disabled: bool = False
    created_at: float = 0.0
    secret: str = field(default="", repr=False)
    webhook_secret: str = field(default="", repr=False)
    _granted: re.Pattern[str] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._granted = globs.any_of(self.scopes)

    def lacks(self, required: tuple[str, ...]) -> list[str]:
        """Those of the required scopes that it was not granted."""
        return [scope for scope in required if not self._granted.match(scope)]

    def describe(self) -> dict[str, Any]:
        shown = (
            "tenant",
            "name",
            "scopes",
            "callback_origins",
            "require_signature",
            "disabled",
            "created_at",
        )
        return {"app_id": self.id} | {name: getattr(self, name) for name in shown}


def token_hash(token: str) -> str:
    """Tokens are long and random, so a fast hash is as safe as a slow one."""
    return hashlib.sha256(token.encode()).hexdigest()
