"""A credential goes only to the origins that it was first used for, unless an admin allows another."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import insert, select

from agent_reach.connectors.network import NetworkManifest
from agent_reach.identity.operators import Operator
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.tables import credential_origin as bindings


def origins_of(manifest: Manifest) -> set[str]:
    """All that decides who receives its credentials."""
    if manifest.touches_host:
        return {"the gateway's machine"}
    origins = {endpoint.origin for endpoint in manifest.endpoints()}
    if isinstance(manifest, NetworkManifest):
        egress = manifest.egress
        origins |= {f"address {each}" for each in (*egress.addresses, *egress.backups, egress.proxy) if each}
        if egress.ca:
            origins.add(f"authority {hashlib.sha256(egress.ca.strip().encode()).hexdigest()[:32]}")
    return origins


def new_bindings(
    tx: Transaction, operator: Operator, consent: bool, manifest: Manifest, tenants: Iterable[str]
) -> list[dict[str, str]]:
    """The rows that serving it to these tenants adds. Raises `Refusal` unless the operator may add them."""
    added = []
    for tenant in tenants:
        for name in dict.fromkeys(manifest.credential_names()):
            of_credential = select(bindings.c.origin).where(
                bindings.c.tenant == tenant, bindings.c.credential == name
            )
            bound = {row["origin"] for row in tx.rows(of_credential)}
            if not (new := sorted(origins_of(manifest) - bound)):
                continue
            if not operator.holds("maintainer", tenant):
                raise Refusal(
                    "forbidden",
                    f"This would send tenant {tenant}'s credential {name} to {new[0]}. "
                    "Ask an admin to register it.",
                )
            if bound and not (consent and operator.admin):
                raise Refusal(
                    "forbidden",
                    f"Credential {name} is tied to {', '.join(sorted(bound))}, and this would send it to "
                    f"{', '.join(new)}. Use another credential, or have an admin add --allow-new-origin.",
                )
            added += [{"tenant": tenant, "credential": name, "origin": origin} for origin in new]
    return added


def bind_origins(
    tx: Transaction, operator: Operator, consent: bool, manifest: Manifest, tenants: Iterable[str]
) -> None:
    for row in new_bindings(tx, operator, consent, manifest, tenants):
        tx.change(insert(bindings), row)
        after = {"origin": row["origin"], "connector": manifest.name}
        Audit("credential.tie", row["tenant"], row["credential"], operator.name).keep(tx, None, after)
