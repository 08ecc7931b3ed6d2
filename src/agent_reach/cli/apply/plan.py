"""What is to be done, what is not, and why."""

from dataclasses import dataclass, field
from typing import Any

from agent_reach.cli.admin_client import AdminRequest


@dataclass(frozen=True, slots=True)
class Note:
    tenant: str
    kind: str
    name: str
    detail: str


@dataclass(frozen=True, slots=True)
class PlannedChange(Note):
    """One request to the admin API."""

    request: AdminRequest

    def describe(self) -> dict[str, str]:
        return {"tenant": self.tenant, "kind": self.kind, "name": self.name, "detail": self.detail}


@dataclass(slots=True)
class ApplyPlan:
    changes: list[PlannedChange] = field(default_factory=list)
    # In the folder, and not to be released.
    held: list[Note] = field(default_factory=list)
    # In the gateway, and not in the folder.
    left: list[Note] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # With any of these, nothing is done.
    problems: list[str] = field(default_factory=list)


def differences(now: dict[str, Any], wanted: dict[str, Any]) -> str:
    return ", ".join(
        f"{key} {_shown(now.get(key))} -> {_shown(value)}"
        for key, value in wanted.items()
        if now.get(key) != value
    )


def saying(verb: str, values: dict[str, Any]) -> str:
    return f"{verb} {', '.join(f'{key} {_shown(value)}' for key, value in values.items())}".strip()


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
