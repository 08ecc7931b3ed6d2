"""What is to be done, what is not, and why."""

from dataclasses import dataclass, field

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
    # The names of what it brings into being, which `--prune` may later delete.
    makes: tuple[str, ...] = ()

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
    # Those of them that the gateway does not give again when the changes are made.
    own_warnings: list[str] = field(default_factory=list)
    # With any of these, nothing is done.
    problems: list[str] = field(default_factory=list)

    def unlisted(self, tenant: str, kind: str, name: str) -> None:
        """All that the gateway has and the folder lacks comes here, whatever its kind."""
        self.left.append(Note(tenant, kind, name, "not in the folder"))
