"""What stands in the way of a delete. Each is a sentence that says what to do about it."""

from collections.abc import Iterable, Iterator

from sqlalchemy import ColumnElement, Select, literal_column, select, union

from agent_reach.api.services import Services
from agent_reach.catalog.releases.offer import Offer
from agent_reach.catalog.versions import Version
from agent_reach.identity.idps import IdpConfig
from agent_reach.ledger.task import UNFINISHED
from agent_reach.protocol.replies import Refusal
from agent_reach.store.database import Transaction
from agent_reach.store.sealed import IDP
from agent_reach.store.tables import (
    alert,
    callback,
    connector_draft,
    idp,
    schedule,
    task,
    tenant_policy,
    workflow_step,
)

_NAMED = 5
# Lets the index of states serve a query.
_BY_STATE = task.c.state != literal_column("''")
_UNRESOLVED = task.c.state.in_([*UNFINISHED, "UNKNOWN"])
_DISPUTES = ("mismatch", "compensation_failed", "partial")


def refuse(what: str, obstacles: Iterable[str]) -> None:
    if found := list(obstacles):
        lines = "".join(f"\n- {each}" for each in found)
        raise Refusal("conflict", f"{what} cannot be deleted yet:{lines}", details={"obstacles": found})


def in_ledger(tx: Transaction, depends: ColumnElement[bool], tenant: str) -> Iterator[str]:
    """Of the tasks that meet `depends`. Only those of `tenant` are named."""
    state, alerts = task.c.state, select(alert.c.key).where(alert.c.key.is_not(None))
    disputed = [row["key"].rpartition("/")[2] for row in tx.rows(alerts.where(alert.c.kind.in_(_DISPUTES)))]
    queued = select(callback.c.task_id).where(callback.c.due_at.is_not(None))
    dead = select(callback.c.task_id).where(callback.c.state == "dead")
    # Each has an index, so that no finished task is read while calls wait for the lock.
    cases = {
        "Tasks are unfinished: {}. Wait for them, or use `task cancel`.": (
            state.in_(["PENDING", "EXECUTING", "WAITING"]) & _BY_STATE
        ),
        "Calls are held for approval: {}. Approve or reject them.": (state == "AWAITING_APPROVAL")
        & _BY_STATE,
        "Tasks are UNKNOWN: {}. Settle them with `task reconcile` or `task resolve`.": (
            (state == "UNKNOWN") & _BY_STATE
        ),
        "Tasks may still be sent by a node: {}. Wait, or use `node retire` if it is gone.": (
            task.c.senders.is_not(None) & (state != "EXECUTING") & ~_UNRESOLVED
        ),
        "Tasks are yet to be checked with their system: {}. Wait for that.": (
            (state != "UNKNOWN") & task.c.check_at.is_not(None)
        ),
        "Tasks are half done, or disputed by their system: {}. Set them right, then use `alert ack`.": (
            task.c.id.in_(disputed)
        ),
        "Tasks have undelivered callbacks: {}. Wait, or use `callback replay` or `callback drop`.": (
            task.c.id.in_(union(queued, dead))
        ),
    }
    for text, case in cases.items():
        if rows := tx.rows(select(task.c.id, task.c.tenant).where(case, depends).limit(_NAMED + 1)):
            names = (row["id"] if row["tenant"] == tenant else f"some in {row['tenant']}" for row in rows)
            yield text.format(_listed(names))


def _related() -> list[Select[str, str]]:
    """Unresolved tasks, each with its own version, its run's and its steps'. Any of these may yet undo."""
    other, steps = task.alias(), workflow_step.c
    return [
        select(task.c.id, task.c.version_id).where(_UNRESOLVED, _BY_STATE),
        *(
            select(task.c.id, other.c.version_id).where(
                _UNRESOLVED, _BY_STATE, own == task.c.id, theirs == other.c.id
            )
            for own, theirs in ((steps.run_id, steps.task_id), (steps.task_id, steps.run_id))
        ),
    ]


def versions_at_work(tenants: Iterable[str]) -> Select[str]:
    within = task.c.tenant.in_(list(tenants))
    return select(union(*(each.where(within) for each in _related())).subquery().c.version_id).distinct()


def needs_any(version_ids: list[str]) -> ColumnElement[bool]:
    related = union(*(each.correlate(None) for each in _related())).subquery()
    return task.c.id.in_(select(related.c.id).where(related.c.version_id.in_(version_ids)))


def names_any(version: Version, actions: set[str]) -> bool:
    return not actions.isdisjoint(version.manifest.references)


def of_sharing(offer: Offer) -> Iterator[str]:
    if others := offer.release.shared_with:
        yield f"Connector {offer.name} is shared with {_listed(others)}. End that with `connector unshare`."


def of_connectors(services: Services, offer: Offer, actions: set[str]) -> Iterator[str]:
    others = (each for each in services.catalog.offers(offer.owner) if each.owner == offer.owner)
    if naming := [
        other.name
        for other in others
        if other is not offer and any(names_any(each, actions) for each in other.versions.values())
    ]:
        yield (
            f"Other connectors name its actions: {_listed(naming)}. "
            "Delete them first, or register versions that do not."
        )


def of_schedules(tx: Transaction, *which: ColumnElement[bool]) -> Iterator[str]:
    if names := [row["name"] for row in tx.rows(select(schedule.c.name).where(*which).limit(_NAMED + 1))]:
        yield f"Schedules use it: {_listed(names)}. Use `schedule delete` or `schedule set`."


def of_policy(tx: Transaction, tenant: str, actions: set[str]) -> Iterator[str]:
    if names := [
        rule["name"]
        for row in tx.rows(select(tenant_policy).filter_by(tenant=tenant))
        for rule in row["document"].get("rules", ())
        if any((rule.get(key) or {}).get("action") in actions for key in ("lookup", "notify"))
    ]:
        yield f"Rules of the policy call its actions: {_listed(names)}. Change them with `policy set`."


def of_drafts(tx: Transaction, tenant: str, names: list[str]) -> Iterator[str]:
    drafts = select(connector_draft.c.name).filter_by(tenant=tenant).where(connector_draft.c.name.in_(names))
    if found := [row["name"] for row in tx.rows(drafts)]:
        yield f"Drafts stand in for it, or name its actions: {_listed(found)}. Stop their `connector dev`."


def of_operators_idps(tx: Transaction, tenant: str) -> Iterator[str]:
    for row in tx.rows(select(idp).filter_by(tenant="")):
        if any(each.tenant == tenant for each in IdpConfig.model_validate(IDP.open(tx.cipher, row)).roles):
            yield f"The idp {row['name']} gives operators roles in it. Take those out with `idp set`."


def _listed(names: Iterable[str]) -> str:
    found = sorted(names)
    return ", ".join(dict.fromkeys(found[:_NAMED])) + (" and more" if found[_NAMED:] else "")
