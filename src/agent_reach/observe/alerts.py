"""Alerts: stored, deduplicated, and sent to the operators' webhook."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, TypedDict

from sqlalchemy import insert, select, update

from agent_reach.observe import outbox
from agent_reach.observe.logs import log
from agent_reach.protocol import jsonio
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal
from agent_reach.store import dialects
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, StoreUnavailable, Transaction, Wanted, matching
from agent_reach.store.sealed import Row, opened_view, sealed_row
from agent_reach.store.tables import alert as alerts

ALERT_LANE = "/alerts"
# An open alert that keeps happening is sent again this often.
REMINDER = 3600.0
_MAX_WAITING = 1000


@dataclass(frozen=True, slots=True)
class Alert:
    """While one is open, another with the same kind, tenant and subject only adds to its count."""

    kind: str
    tenant: str | None
    subject: str
    message: str
    details: dict[str, Any] = field(default_factory=dict)
    # False where the webhook itself is the trouble.
    send: bool = True

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.tenant or ''}/{self.subject}"


class AlertView(TypedDict):
    id: str
    tenant: str | None
    kind: str
    subject: str
    message: str
    details: dict[str, Any]
    count: int
    first_at: float
    last_at: float
    acknowledged_at: float | None


class Alerts:
    def __init__(
        self,
        database: Database,
        *,
        has_webhook: bool,
        scrub: Callable[[Any, str | None], Any] = lambda value, _: value,
    ) -> None:
        self._scrub = scrub
        self._database = database
        self._has_webhook = has_webhook
        self._waiting: dict[str, tuple[Alert, int]] = {}
        self._flushing = asyncio.Lock()

    def note(self, alert: Alert) -> None:
        """Raise it soon, without making the caller wait for the database."""
        if alert.key in self._waiting or len(self._waiting) < _MAX_WAITING:
            self._waiting[alert.key] = alert, self._waiting.get(alert.key, (alert, 0))[1] + 1

    async def flush(self) -> None:
        """Keeps them while the database is away. One that it refuses is logged, and holds up no other."""
        # A listing must also wait for those that another flush has taken.
        async with self._flushing:
            if not self._waiting:
                return
            batch, self._waiting = self._waiting, {}
            try:
                await self._store_each(batch)
            finally:
                for key, (alert, times) in batch.items():
                    newest, since = self._waiting.get(key, (alert, 0))
                    self._waiting[key] = newest, times + since

    async def _store_each(self, batch: dict[str, tuple[Alert, int]]) -> None:
        """Leaves in `batch` those that are still to be stored."""
        groups = [sorted(batch)]
        while groups:
            keys = groups.pop()
            try:
                await self._database.transact(partial(self._store_all, [batch[key] for key in keys]))
            except StoreUnavailable:
                raise
            except Exception as error:  # noqa: BLE001 - another try would fail in the same way
                if len(keys) > 1:
                    groups += ([key] for key in keys)
                    continue
                alert = batch[keys[0]][0]
                log.error(
                    "an alert could not be stored",
                    alert=alert.kind,
                    tenant=alert.tenant,
                    error=type(error).__name__,
                )
            for key in keys:
                del batch[key]

    def _store_all(self, batch: list[tuple[Alert, int]], tx: Transaction) -> None:
        for alert, times in batch:
            self.store(tx, alert, times)

    def store(self, tx: Transaction, alert: Alert, times: int = 1) -> None:
        """Raise it in the transaction that makes it true."""
        message, details = self._scrub((alert.message, alert.details), alert.tenant)
        alert = replace(alert, message=message, details=details)
        dialects.lock(tx.connection, [alert.key])
        before = next(iter(tx.rows(select(alerts).where(alerts.c.key == alert.key))), None)
        notify = before is None or tx.now - before["notified_at"] > REMINDER
        row: dict[str, Any] = dict(
            before or {"id": new_id(), "count": 0, "first_at": tx.now, "key": alert.key}
        )
        row |= asdict(alert) | {"count": row["count"] + times, "last_at": tx.now}
        del row["send"]
        # It may quote an outside system, and a NUL cuts the text short for many receivers.
        row["message"] = alert.message.replace("\0", "\ufffd")
        if notify:
            row["notified_at"] = tx.now
            log.warning(alert.message, alert=alert.kind, tenant=alert.tenant, **alert.details)
            if self._has_webhook and alert.send:
                outbox.owe(tx, jsonio.text({"type": "alert", **_shown(row)}), ALERT_LANE)
        tx.change(
            update(alerts).where(alerts.c.id == row["id"]) if before else insert(alerts),
            sealed_row(tx.cipher, alerts, row),
        )

    async def acknowledge(self, alert_id: str, tenants: Wanted) -> AlertView:
        """Close it. The same trouble then raises a new one."""
        wanted, audit = matching(alerts, id=alert_id, tenant=tenants), Audit(None, alert_id)
        closing = update(alerts).where(*wanted, alerts.c.key.is_not(None)).returning(alerts)

        def close(tx: Transaction) -> AlertView:
            if not (closed := tx.rows(closing.values(key=None, acknowledged_at=tx.now))):
                raise Refusal("not_found", f"There is no open alert {alert_id}. See `alert list`.")
            shown = alert_view(tx.cipher, closed[0])
            about = {"kind": shown["kind"], "subject": shown["subject"], "count": shown["count"]}
            replace(audit, tenant=shown["tenant"]).keep(tx, about | {"open": True}, about | {"open": False})
            return shown

        return await self._database.transact(close)


def withdraw(tx: Transaction, alert: Alert) -> None:
    """Close it, as nobody needs to act on it any more."""
    tx.change(update(alerts).where(alerts.c.key == alert.key).values(key=None, acknowledged_at=tx.now))


def alert_view(cipher: Cipher, row: Row) -> AlertView:
    return opened_view(AlertView, cipher, alerts, row)


def _shown(row: Any) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in ("key", "notified_at")}
