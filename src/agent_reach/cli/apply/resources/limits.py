"""`limits`."""

from typing import TYPE_CHECKING

from agent_reach.cli.admin_client import AdminRequest
from agent_reach.cli.apply.resource import Fields, Resource
from agent_reach.cli.output import CommandError
from agent_reach.limits.document import Limit, settled
from agent_reach.protocol.replies import Refusal

if TYPE_CHECKING:
    from agent_reach.api.admin.operations.limits import NamedLimit


class LimitResource(Resource[Limit, "NamedLimit"]):
    kind = "limit"
    section = "limits"
    entry = Limit
    place = 10

    def rows(self) -> "dict[str, NamedLimit]":
        if self.tenant not in self.state.tenants:
            return {}
        return {row["name"]: row for row in AdminRequest("limit.list", tenant=self.tenant).rows()}

    def create(self, name: str, fields: Fields) -> AdminRequest:
        return AdminRequest("limit.set", tenant=self.tenant, name=name, body=fields)

    def change(self, row: "NamedLimit", fields: Fields) -> AdminRequest:
        return self.create(row["name"], fields)

    def settle(self, wanted: dict[str, Limit], rows: "dict[str, NamedLimit]") -> dict[str, Limit]:
        now = {name: Limit.model_validate(row, extra="ignore") for name, row in rows.items()}
        # A lock that the folder leaves unsaid stays, or admins and maintainers would undo each other.
        locks = {
            name: each.model_copy(update={"locked": now[name].locked})
            for name, each in wanted.items()
            if each.locked is None and name in now
        }
        try:
            after = settled(now, now | wanted | locks, by_admin=self.state.is_admin)
        except Refusal as refusal:
            raise CommandError(str(refusal)) from None
        return {name: limit for name, limit in after.items() if name in wanted}
