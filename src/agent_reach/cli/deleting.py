"""`connector delete`, `app delete` and `tenant delete`."""

from agent_reach.cli.admin_client import run
from agent_reach.cli.apps import AppName, app
from agent_reach.cli.connectors import connector
from agent_reach.cli.operators import tenant as tenants
from agent_reach.cli.options import AnyTenant, ConnectorName, TenantName
from agent_reach.cli.output import AsJson, emit

_DELETED = "Deleted the {} {name} from {tenant}."


@connector.command("delete")
def delete_connector(name: ConnectorName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Delete a connector and all its versions, unless something still needs it."""
    gone = run("connector.delete", name=name, tenant=tenant)
    emit(gone, as_json, lambda _: print(_DELETED.format("connector", **gone)))


@app.command("delete")
def delete_app(name: AppName, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """Delete an app with its keys and OAuth clients, unless something still needs it."""
    gone = run("app.delete", app=name, tenant=tenant)
    emit(gone, as_json, lambda _: print(_DELETED.format("app", **gone)))


@tenants.command("delete")
def delete_tenant(name: TenantName, as_json: AsJson = False) -> None:
    """Delete a tenant and all that it has, for good. Only its audit trail stays."""
    said = f"Deleted the tenant {name}. Its tasks, traces and files are being removed."
    emit(run("tenant.delete", tenant=name), as_json, lambda _: print(said))
