"""The gateway as the caller may see it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from agent_reach.cli.admin_client import AdminRequest, run

if TYPE_CHECKING:
    from agent_reach.api.admin.operations.connectors import ConnectorInFull
    from agent_reach.identity.apps import AppView
    from agent_reach.identity.operators import OperatorView
    from agent_reach.identity.tenants import TenantView


@dataclass(frozen=True)
class GatewayState:
    operator: "OperatorView"
    tenants: "dict[str, TenantView]"
    # By tenant and name. A shared connector is under each tenant that gets it.
    apps: "dict[tuple[str, str], AppView]"
    connectors: "dict[tuple[str, str], ConnectorInFull]"

    @classmethod
    def read(cls, listed: set[str]) -> Self:
        tenants = {row["name"]: row for row in AdminRequest("tenant.list").rows()}
        return cls(
            run("operator.whoami"),
            tenants,
            {(row["tenant"], row["name"]): row for row in AdminRequest("app.list").rows()},
            {
                (row["tenant"], row["name"]): run("connector.show", name=row["name"], tenant=row["tenant"])
                for row in AdminRequest("connector.list").rows()
                if row["tenant"] in listed
            },
        )

    @property
    def is_admin(self) -> bool:
        return self.operator["admin"]

    def maintains(self, tenant: str) -> bool:
        return self.is_admin or self.operator["roles"].get(tenant) == "maintainer"

    def reviews(self, tenant: str) -> int:
        """0 for a tenant that the caller cannot see, or that is yet to be made."""
        return self.tenants[tenant]["reviews"] if tenant in self.tenants else 0

    def served(self, tenant: str) -> dict[str, str]:
        """Each action that a connector of this tenant may name, with its connector."""
        return {
            action["name"]: name
            for (where, name), row in self.connectors.items()
            if where == tenant and (row["stable"] or row["canary"])
            for action in row["manifest"]["actions"]
        }
