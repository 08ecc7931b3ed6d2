"""A tenant and its rules, which stand at the top of its file."""

from collections.abc import Iterator

from agent_reach.cli.admin_client import AdminRequest
from agent_reach.cli.apply.resource import Edit, Fields, Resource
from agent_reach.cli.output import CommandError
from agent_reach.identity.tenants import TenantRules, TenantView


class TenantResource(Resource[TenantRules, TenantView]):
    kind = "tenant"
    entry = TenantRules
    kept = tuple(TenantRules.model_fields)

    def rows(self) -> dict[str, TenantView]:
        row = self.state.tenants.get(self.tenant)
        return {self.tenant: row} if row else {}

    def create(self, name: str, fields: Fields) -> AdminRequest:
        return AdminRequest("tenant.create", body={"name": name} | fields)

    def change(self, row: TenantView, fields: Fields) -> AdminRequest:
        return AdminRequest("tenant.set", tenant=self.tenant, body=fields)

    def initial(self, entry: TenantRules) -> Fields:
        return entry.model_dump(exclude_unset=True)

    def edits(self, row: TenantView, fields: Fields) -> Iterator[Edit]:
        for detail, request in super().edits(row, fields):
            if not self.state.is_admin:
                raise CommandError(f"only an admin may change a tenant's rules ({detail}). Ask one.")
            yield detail, request
