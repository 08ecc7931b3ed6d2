"""What `apply` must know of a kind of thing, and the one comparison of a folder's with a gateway's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel

from agent_reach.cli.admin_client import AdminRequest
from agent_reach.cli.apply.plan import ApplyPlan, Note, PlannedChange
from agent_reach.cli.apply.state import GatewayState

Entry = TypeVar("Entry", bound=BaseModel)
Row = TypeVar("Row", bound=Mapping[str, Any])
Fields = dict[str, Any]
# What the report says of a change, and what makes it.
Edit = tuple[str, AdminRequest]


class Resource(ABC, Generic[Entry, Row]):
    """One tenant's things of one kind. The folder has an `Entry` for each, and the gateway a `Row`."""

    # As the report names it.
    kind: ClassVar[str]
    # The key of tenant.yaml that has the entries by name.
    section: ClassVar[str | None] = None
    # An entry's model, whose fields are those compared.
    entry: ClassVar[type[BaseModel]]
    # Among the sections. The lower is made first.
    place: ClassVar[int]
    # Fields that stay when the folder leaves them unsaid, and are reported. Others go back to their defaults.
    kept: ClassVar[tuple[str, ...]] = ()

    def __init__(self, state: GatewayState, tenant: str) -> None:
        self.state = state
        self.tenant = tenant

    @abstractmethod
    def rows(self) -> dict[str, Row]:
        """What the gateway has, by name. The tenant may be yet to be made."""

    @abstractmethod
    def create(self, name: str, fields: Fields) -> AdminRequest: ...

    @abstractmethod
    def change(self, row: Row, fields: Fields) -> AdminRequest: ...

    def settle(self, wanted: dict[str, Entry], rows: dict[str, Row]) -> dict[str, Entry]:
        """The entries as the gateway would store them. Raises `CommandError` if it would refuse them."""
        return wanted

    def initial(self, entry: Entry) -> Fields:
        return entry.model_dump(exclude_defaults=True)

    def edits(self, row: Row, fields: Fields) -> Iterator[Edit]:
        # A row may leave out the fields that have their defaults.
        now = {key: row.get(key, self.entry.model_fields[key].default) for key in fields}
        if detail := _differences(now, fields):
            yield detail, self.change(row, fields)


def plan_resource(plan: ApplyPlan, resource: Resource[Entry, Row], wanted: dict[str, Entry]) -> None:
    rows = resource.rows()
    for name, entry in resource.settle(wanted, rows).items():
        about = resource.tenant, resource.kind, name
        if (row := rows.get(name)) is None:
            fields = resource.initial(entry)
            plan.changes.append(
                PlannedChange(*about, saying("create", fields), resource.create(name, fields), (name,))
            )
            continue
        unsaid = [key for key in resource.kept if key not in entry.model_fields_set]
        edits = resource.edits(row, entry.model_dump(exclude=set(unsaid)))
        plan.changes += [PlannedChange(*about, *edit) for edit in edits]
        # A field that no folder can set, such as `disabled`, is a flag.
        if has := {key: row[key] for key in unsaid if row[key] != getattr(entry, key, False)}:
            plan.left.append(Note(*about, saying("has", has)))
    for name in rows:
        if name not in wanted:
            plan.unlisted(resource.tenant, resource.kind, name)


def _differences(now: Fields, wanted: Fields) -> str:
    return ", ".join(
        f"{key} {_shown(now[key])} -> {_shown(value)}" for key, value in wanted.items() if now[key] != value
    )


def saying(verb: str, values: Fields) -> str:
    return f"{verb} {', '.join(f'{key} {_shown(value)}' for key, value in values.items())}".strip()


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(value)}]"
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
