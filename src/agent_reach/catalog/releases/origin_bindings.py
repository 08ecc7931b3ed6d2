"""A credential goes only to the origins that it was first used for, unless an admin allows another.

One that an admin set goes only where an admin chose, whether it or the connector came first.
"""

import hashlib
from collections.abc import Iterable

from sqlalchemy import insert, select, update

from agent_reach.connectors.network import NetworkManifest
from agent_reach.credentials.row import lock_credential
from agent_reach.identity.operators import Operator
from agent_reach.manifest.models import Manifest
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.tables import credential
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


def _origins_for(name: str, manifest: Manifest) -> set[str]:
    """A proxy's login goes to the proxies alone, so connectors to different systems can share it."""
    if not isinstance(manifest, NetworkManifest) or name != manifest.egress.proxy_credential:
        return origins_of(manifest)
    without = manifest.egress.model_copy(update={"proxy_credential": None})
    has_other_use = name in manifest.model_copy(update={"egress": without}).credential_names()
    proxies = {f"proxy {each}" for each in manifest.egress.proxies}
    return proxies | origins_of(manifest) if has_other_use else proxies


def new_bindings(
    tx: Transaction, operator: Operator, consent: bool, manifest: Manifest, tenants: Iterable[str]
) -> list[dict[str, str]]:
    """The rows that serving it to these tenants adds. Raises `Refusal` unless the operator may add them."""
    added = []
    for tenant in tenants:
        for name in sorted(set(manifest.credential_names())):
            lock_credential(tx, tenant, name)
            of_credential = select(bindings.c.origin).where(
                bindings.c.tenant == tenant, bindings.c.credential == name
            )
            bound = {row["origin"] for row in tx.rows(of_credential)}
            if not (new := sorted(_origins_for(name, manifest) - bound)):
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
                    details={"credential": name, "origins": ", ".join(new)},
                    field="allow_new_origin",
                )
            if not operator.admin and _set_by_admin(tx, tenant, name):
                raise Refusal(
                    "forbidden",
                    f"An admin set credential {name}, and this would send it to {', '.join(new)}. "
                    "Ask an admin to register it, or use a credential that you set.",
                )
            added += [{"tenant": tenant, "credential": name, "origin": origin} for origin in new]
    return added


def bind_origins(
    tx: Transaction, operator: Operator, consent: bool, manifest: Manifest, tenants: Iterable[str]
) -> None:
    for row in new_bindings(tx, operator, consent, manifest, tenants):
        tx.change(insert(bindings), row | {"by_admin": operator.admin})
        after = {"origin": row["origin"], "connector": manifest.name}
        Audit(row["tenant"], row["credential"], change="credential.tie", actor=operator.name).keep(
            tx, None, after
        )


def adopt_origins(operator: Operator, consent: bool, tenant: str, name: str, tx: Transaction) -> None:
    """As a credential is set. Raises `Refusal` if an admin's would go unasked where a maintainer chose."""
    if not operator.admin:
        return
    others = bindings.c.tenant == tenant, bindings.c.credential == name, ~bindings.c.by_admin
    origins = sorted(row["origin"] for row in tx.rows(select(bindings.c.origin).where(*others)))
    if origins and not consent:
        raise Refusal(
            "forbidden",
            f"A maintainer's connector would send credential {name} to {', '.join(origins)}. "
            "If it may go there, add --allow-new-origin. If not, give it another name.",
            field="allow_new_origin",
        )
    for origin in origins:
        tx.change(update(bindings).where(*others, bindings.c.origin == origin).values(by_admin=True))
        Audit(tenant, name, change="credential.tie", actor=operator.name).keep(tx, None, {"origin": origin})


def _set_by_admin(tx: Transaction, tenant: str, name: str) -> bool:
    this = credential.c.tenant == tenant, credential.c.name == name, credential.c.by_admin
    return bool(tx.rows(select(credential.c.name).where(*this)))
