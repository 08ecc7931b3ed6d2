"""`limits`."""

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.apply.resource import Fields, Resource
from agent_reach.cli.apply.state import Row
from agent_reach.cli.output import CommandError
from agent_reach.limits.document import Limit, settled
from agent_reach.protocol.replies import Refusal


class LimitResource(Resource[Limit, Row]):
    kind = "limit"
    section = "limits"
    entry = Limit
    place = 10

    def rows(self) -> dict[str, Row]:
        exists = self.tenant in self.state.tenants
        stored = run("limit.show", tenant=self.tenant)["limits"] if exists else {}
        # The gateway leaves out the fields that have their defaults.
        return {name: {"name": name} | Limit(**each).model_dump() for name, each in stored.items()}

    def create(self, name: str, fields: Fields) -> AdminRequest:
        return AdminRequest("limit.set", tenant=self.tenant, name=name, body=fields)

    def change(self, row: Row, fields: Fields) -> AdminRequest:
        return self.create(row["name"], fields)

    def settle(self, wanted: dict[str, Limit], rows: dict[str, Row]) -> dict[str, Limit]:
        now = {name: Limit(**{key: row[key] for key in Limit.model_fields}) for name, row in rows.items()}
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
