"""`policy`."""

from pathlib import Path

from agent_reach.cli.admin_client import run
from agent_reach.cli.files import document_in
from agent_reach.cli.options import Tenant, group
from agent_reach.cli.output import AsJson, emit

policy = group("policy", "What a tenant's agents may do without a person, and what they are never shown.")


@policy.command("set")
def set_policy(file: Path, tenant: Tenant, as_json: AsJson = False) -> None:
    """Make a YAML or JSON file the tenant's policy."""
    emit(run("policy.set", tenant=tenant, body=document_in(file)), as_json)


@policy.command()
def show(tenant: Tenant, as_json: AsJson = False) -> None:
    """Show the tenant's policy."""
    emit(run("policy.show", tenant=tenant), as_json)
