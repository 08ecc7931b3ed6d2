"""The one commit that checks a delete and makes it. It holds the locks that a call's first commit shares."""

from functools import partial
from itertools import chain

from sqlalchemy import ColumnElement, delete, select, update

from agent_reach.api.deleting import obstacles
from agent_reach.api.services import Services
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.releases.store import ReleaseChange
from agent_reach.catalog.versions import DRAFT
from agent_reach.identity.access_tokens import CHANGE, remove_consents
from agent_reach.identity.apps import App, first_id
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import Operator
from agent_reach.identity.tenants import no_such_tenant
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects, tables, tombstones
from agent_reach.store.audit import Audit
from agent_reach.store.database import Transaction
from agent_reach.store.revision import EVERYTHING
from agent_reach.store.tables import connector_version as versions
from agent_reach.store.tables import task

# By then every node has heard of a tenant's delete, and has stored the traces and sums that it held back.
SETTLE = 3.0
# They go in the delete's own commit, each before those that it refers to. `purge.py` has the rest.
SETTINGS = (
    *("schedule", "tenant_policy", "tenant_limits", "credential_origin", "credential", "idp", "applied"),
    *("connector_draft", "connector", "connector_version", "app"),
)


async def delete_connector(services: Services, access: OperatorScope, tenant: str, name: str) -> None:
    catalog, audit = services.catalog, Audit(tenant, name)

    async def decide() -> ReleaseChange:
        offer = catalog.owned_offer(tenant, name)
        if any(each.manifest.touches_host for each in offer.versions.values()):
            # Its credentials and its callers would pass to whatever took its name.
            access.require_admin(f"{name} runs on the gateway's machine")
        actions, naming, drafts = await _users_of(services, offer)
        named = [*obstacles.of_sharing(offer), *obstacles.of_connectors(services, offer, actions)]
        work = partial(remove, offer, actions, naming, named, drafts)
        return ReleaseChange([], [work], [("connector", tenant, name)], deletes=True)

    def remove(
        offer: Offer,
        actions: set[str],
        naming: list[str],
        named: list[str],
        drafts: list[str],
        tx: Transaction,
    ) -> None:
        dialects.lock(tx.connection, [tombstones.connector_lock(name), tombstones.of_tenant(tenant)])
        this = {"tenant": tenant, "name": name}
        rows = tx.rows(select(versions.c.id, versions.c.version).filter_by(**this).order_by(versions.c.id))
        ids, schedule = [row["id"] for row in rows], tables.schedule.c
        called = {*actions, *(each for one in offer.versions.values() for each in one.by_any_name)}
        obstacles.refuse(
            f"Connector {name}",
            chain(
                obstacles.in_ledger(
                    tx, task.c.version_id.in_(ids) | obstacles.needs_any(ids + naming), tenant
                ),
                named,
                obstacles.of_schedules(tx, schedule.tenant == tenant, schedule.action.in_(called)),
                obstacles.of_policy(tx, tenant, actions),
                obstacles.of_drafts(tx, tenant, [name, *drafts]),
            ),
        )
        [before] = tx.rows(delete(tables.connector).filter_by(**this).returning(tables.connector.c.release))
        for each in ids:
            tx.change(update(versions).filter_by(id=each).values(name=tombstones.deleted_name(name, each)))
        tombstones.put(tx, "version", dict.fromkeys(ids, tx.now + services.retention.of_records))
        tx.change(delete(tables.upstream_session).filter_by(tenant=tenant, connector=name))
        tombstones.forget_applied(tx, tenant, "connector", [name])
        audit.keep(
            tx,
            before["release"]
            | {"versions": [row["version"] for row in rows if not row["version"].startswith(DRAFT)]},
        )

    await services.release_store.commit(audit.change, audit.actor, decide)


async def foreseen(services: Services, tenant: str, kind: str, name: str) -> list[str]:
    """The obstacles that no change to a folder clears: work in the ledger, schedules and drafts."""
    schedule, offer = tables.schedule.c, services.catalog.owned.get((tenant, name))
    depends: ColumnElement[bool]
    drafts: list[str]
    if kind == "app":
        apps = select(tables.app.c.id).filter_by(tenant=tenant, name=name)
        depends, scheduled, drafts = task.c.app_id.in_(apps), schedule.app_id.in_(apps), []
    elif offer:
        _, naming, drafts = await _users_of(services, offer)
        rows = await services.database.rows(select(versions.c.id).filter_by(tenant=tenant, name=name))
        ids = [row["id"] for row in rows]
        depends = task.c.version_id.in_(ids) | obstacles.needs_any(ids + naming)
        called = {each for one in offer.versions.values() for each in (*one.actions, *one.by_any_name)}
        scheduled, drafts = schedule.action.in_(called), [name, *drafts]
    else:
        return []
    return await services.database.transact(
        lambda tx: [
            *obstacles.in_ledger(tx, depends, tenant),
            *obstacles.of_schedules(tx, schedule.tenant == tenant, scheduled),
            *obstacles.of_drafts(tx, tenant, drafts),
        ]
    )


async def _users_of(services: Services, offer: Offer) -> tuple[set[str], list[str], list[str]]:
    """Its actions, and of those that name any: the ids of versions at work, and the names of drafts."""
    catalog = services.catalog
    actions = {each for one in offer.versions.values() for each in one.actions}
    rows = await services.database.rows(obstacles.versions_at_work(offer.tenants))
    at_work = [await catalog.version(row["version_id"]) for row in rows]
    drafts = [
        name
        for (tenant, name), each in catalog.drafts.items()
        if tenant == offer.owner and obstacles.names_any(each.version, actions)
    ]
    return actions, [each.id for each in at_work if obstacles.names_any(each, actions)], drafts


async def delete_app(services: Services, app: App) -> None:
    audit = Audit(app.tenant, app.name)

    def remove(tx: Transaction) -> None:
        dialects.lock(tx.connection, [tombstones.of_tenant(app.tenant)])
        if not tx.change(delete(tables.app).filter_by(id=app.id)):
            raise Refusal("not_found", f"There is no app {app.name}. See `app list`.")
        obstacles.refuse(
            f"App {app.name}",
            chain(
                obstacles.in_ledger(tx, task.c.app_id == app.id, app.tenant),
                obstacles.of_schedules(tx, tables.schedule.c.app_id == app.id),
            ),
        )
        remove_consents(tx, tables.oauth_consent.c.app_id == app.id)
        clients = delete(tables.oauth_client).filter_by(app_id=app.id).returning(tables.oauth_client.c.name)
        tombstones.forget_applied(tx, app.tenant, "client", [row["name"] for row in tx.rows(clients)])
        tombstones.forget_applied(tx, app.tenant, "app", [app.name])
        tx.change(delete(tables.connection_link).filter_by(app_id=app.id))
        # The sweeper tells their systems.
        sessions = update(tables.upstream_session).filter_by(app_id=app.id)
        tx.change(sessions.where(tables.upstream_session.c.ends_at.is_not(None)).values(ends_at=tx.now))
        _bury_app(services, tx, app.tenant, app.name, app.id)
        audit.keep(tx, app.describe())

    await services.revision.change(remove, ("app", app.id), (CHANGE, app.id))


async def delete_tenant(services: Services, tenant: str) -> None:
    catalog, audit = services.catalog, Audit(tenant, tenant)

    async def decide() -> ReleaseChange:
        before = services.tenants.named(tenant).describe()
        offers = list(catalog.owned.values())
        shared = [text for each in offers if each.owner == tenant for text in obstacles.of_sharing(each)]
        received = [each.unshared(tenant) for each in offers if tenant in each.release.shared_with]
        borrowed = await _borrowed_versions(services, tenant)

        def remove(tx: Transaction) -> None:
            _remove_tenant(services, tx, tenant, shared, borrowed)
            audit.keep(tx, before)
            for row in tx.rows(select(tables.operator)):
                if tenant in row["roles"]:
                    roles = {name: role for name, role in row["roles"].items() if name != tenant}
                    tx.change(update(tables.operator).filter_by(name=row["name"]).values(roles=roles))
                    was = Operator.of(row).describe()
                    revoked = Audit(None, row["name"], change="operator.revoke", actor=audit.actor)
                    revoked.keep(tx, was, {**was, "roles": roles})

        return ReleaseChange(received, [remove], [EVERYTHING], deletes=True)

    await services.release_store.commit("connector.unshare", audit.actor, decide)


async def _borrowed_versions(services: Services, tenant: str) -> dict[str, str]:
    """Its versions that other tenants' old tasks ran on, each with one of those tenants."""
    database, trail = services.database, tables.audit
    own = select(versions.c.id).filter_by(tenant=tenant)
    # Most tenants neither share nor hold what another left, and are spared a reading of all tasks.
    shared = select(trail.c.id).filter_by(tenant=tenant, change="connector.share")
    held = own.where(versions.c.name.startswith(tombstones.deleted_name("")))
    if not (await database.rows(shared.limit(1)) or await database.rows(held.limit(1))):
        return {}
    used = select(task.c.version_id, task.c.tenant).where(task.c.version_id.in_(own), task.c.tenant != tenant)
    return {row["version_id"]: row["tenant"] for row in await database.rows(used.distinct())}


def _remove_tenant(
    services: Services, tx: Transaction, tenant: str, shared: list[str], borrowed: dict[str, str]
) -> None:
    own = tx.rows(select(versions.c.id, versions.c.name).filter_by(tenant=tenant))
    locks = {tombstones.connector_lock(row["name"]) for row in own}
    dialects.lock(tx.connection, [tombstones.of_tenant(tenant), *locks])
    ids = [row["id"] for row in own]
    obstacles.refuse(
        f"Tenant {tenant}",
        chain(
            obstacles.in_ledger(tx, (task.c.tenant == tenant) | task.c.version_id.in_(ids), tenant),
            shared,
            obstacles.of_operators_idps(tx, tenant),
        ),
    )
    remaining = {row["name"] for row in tx.rows(select(tables.tenant.c.name))}
    if tenant not in remaining:
        raise no_such_tenant(tenant)
    for version_id, holder in borrowed.items():
        if holder in remaining:
            kept = {"tenant": holder, "name": tombstones.deleted_name("", version_id)}
            tx.change(update(versions).filter_by(id=version_id).values(kept))
    tombstones.put(tx, "version", dict.fromkeys(ids, tx.now + services.retention.of_records))
    for row in tx.rows(select(tables.app.c.id, tables.app.c.name).filter_by(tenant=tenant)):
        remove_consents(tx, tables.oauth_consent.c.app_id == row["id"])
        _bury_app(services, tx, tenant, row["name"], row["id"])
    tx.change(delete(tables.replaced_save).where(tables.replaced_save.c.id.in_(ids)))
    for name in SETTINGS:
        tx.change(delete(tables.metadata.tables[name]).filter_by(tenant=tenant))
    tx.change(delete(tables.tenant).filter_by(name=tenant))
    tombstones.put(tx, "tenant", {tombstones.of_tenant(tenant): tx.now + SETTLE}, tombstones.PURGING)


def _bury_app(services: Services, tx: Transaction, tenant: str, name: str, app_id: str) -> None:
    due = tx.now + services.retention.of_records
    tombstones.put(tx, "app", {app_id: due})
    tombstones.put(tx, "app_name", {tombstones.of_app_name(tenant, name): due}, first_id(app_id))
