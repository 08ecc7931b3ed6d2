"""What a version must pass before anyone gets it. Each check raises `Refusal`."""

from collections.abc import Iterable
from dataclasses import asdict

from agent_reach.catalog.changes import ContractChange, changes_between, is_new_major
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.versions import Version
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction

_SHOWN = 5


def compatible_changes(stable: Version | None, new: Version) -> list[ContractChange]:
    changes = changes_between(stable.manifest if stable else None, new.manifest)
    breaking = [change for change in changes if change.breaking]
    if stable and breaking and not is_new_major(stable.manifest, new.manifest):
        listed = "".join(f"\n  {change.action}: {change.message}" for change in breaking[:_SHOWN])
        more = f"\n  and {len(breaking) - _SHOWN} more" if len(breaking) > _SHOWN else ""
        major = int(stable.number.partition(".")[0]) + 1
        raise Refusal(
            "conflict",
            f"{new.name} {new.number} would break callers of {stable.number}:{listed}{more}\n"
            f"Undo that, or give it a new major version, {major}.0.0. See `connector diff`.",
            details={"changes": list(map(asdict, breaking))},
            field="major",
        )
    return changes


def lent_by(version: Version) -> dict[str, dict[str, list[str]]]:
    """By workflow, what this version lends."""
    return {name: lends for name, each in version.actions.items() if (lends := each.spec.lent_scopes)}


def require_may_grant(access: OperatorScope, offer: Offer, version: Version) -> None:
    """Lending a scope is a grant in each tenant that gets the version."""
    if lent_by(version) and not all(access.operator.holds("maintainer", each) for each in offer.tenants):
        raise Refusal(
            "forbidden",
            f"{offer.name} has `scopes: own` and is shared, so it grants scopes in other tenants. "
            "Ask an admin, or a maintainer of all of them, to register it.",
        )


def audit_lending(tx: Transaction, actor: str, version: Version, tenants: Iterable[str]) -> None:
    if lends := lent_by(version):
        for tenant in tenants:
            audit = Audit(tenant, version.name, change="connector.lend", actor=actor)
            audit.keep(tx, None, {"version": version.number, "lends": lends})


def require_shared(offer: Offer, tenants: Iterable[str]) -> None:
    if outside := set(tenants).difference(offer.tenants):
        raise Refusal(
            "invalid_request", f"{offer.name} is not shared with {min(outside)}. Use `connector share`."
        )


def require_distinct(offer: Offer, tenant: str, neighbours: Iterable[Offer]) -> None:
    """Among all that one tenant gets, a name means one connector and one action."""
    own = _action_names(offer)
    for other in neighbours:
        if other.name == offer.name:
            raise Refusal("conflict", f"Tenant {tenant} already has a connector {offer.name}. Rename one.")
        if taken := own & _action_names(other):
            # The owner's operators must not learn the names of another tenant's connectors.
            holder = f"Connector {other.name}" if tenant == offer.owner else f"Tenant {tenant}"
            raise Refusal("conflict", f"{holder} already has an action {min(taken)}. Rename this one.")


def _action_names(offer: Offer) -> set[str]:
    return {name for version in (*offer.live, offer.review) if version for name in version.actions}
