"""Delivers webhooks, at least once, signed as Standard Webhooks says."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import aiohttp
from sqlalchemy import RowMapping
from standardwebhooks import Webhook

from agent_reach.identity.app_store import AppStore
from agent_reach.identity.origins import origin_of
from agent_reach.net.addresses import OffLimits
from agent_reach.net.session import new_session
from agent_reach.observe import outbox
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.protocol.ids import traceparent_for
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.store.sealed import Row, opened_row
from agent_reach.store.tables import callback

DELAYS = (2.0, 10.0, 60.0, 300.0, 1800.0, 7200.0, 18000.0, 28800.0, 32400.0)
DELIVERY_TIMEOUT = 15.0
DELIVERIES_PER_ORIGIN = 32


@dataclass(frozen=True, slots=True)
class Destination:
    url: str
    secret: str
    # During a rotation's overlap, the receiver may hold any one of them.
    old_secrets: Sequence[str] = ()


class WebhookSender:
    def __init__(
        self,
        database: Database,
        revision: Revision,
        app_store: AppStore,
        alerts: Alerts,
        operators: Destination | None,
        delays: Sequence[float],
        off_limits: OffLimits,
    ) -> None:
        self._database = database
        self._revision = revision
        self._app_store = app_store
        self._alerts = alerts
        self._operators = operators
        self._delays = delays
        self._session = new_session(off_limits)

    async def close(self) -> None:
        await self._session.close()

    async def deliver(self, stored: RowMapping, _claimed_at: float) -> None:
        row = opened_row(self._database.cipher, callback, stored)
        if self._destination(row) is None:
            await self._revision.refresh()
        error: str | None
        if (destination := self._destination(row)) is None:
            error, final = "its address is no longer allowed", True
        else:
            error, final = await self._post(destination, row)
        again_in = None
        if error and not final and row["attempts"] < len(self._delays):
            again_in = self._delays[row["attempts"]] * random.uniform(0.9, 1.1)

        def record(tx: Transaction) -> None:
            if outbox.record_attempt(tx, row, error, again_in) and error and again_in is None:
                self._alerts.store(tx, _dead(row, error))

        await self._database.transact(record)

    def _destination(self, row: Row) -> Destination | None:
        if row["app_id"] is None:
            return self._operators
        app = self._app_store.app_by_id(row["app_id"])
        if app is None or app.disabled or app.expired or origin_of(row["url"]) not in app.callback_origins:
            return None
        secret, *old = (keys.webhook_secret for keys in app.live_keys())
        return Destination(row["url"], secret, old)

    async def _post(self, destination: Destination, row: Row) -> tuple[str | None, bool]:
        """What went wrong, if anything, and whether trying again is pointless."""
        now, body = datetime.now(UTC), row["body"].encode()
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "agent-reach",
            "webhook-id": row["id"],
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(
                Webhook(secret).sign(row["id"], now, body)
                for secret in (destination.secret, *destination.old_secrets)
            ),
        }
        if row["trace_id"]:
            headers["traceparent"] = traceparent_for(row["trace_id"], row["traceparent"])
        if row["tracestate"]:
            headers["tracestate"] = row["tracestate"]
        try:
            async with (
                asyncio.timeout(DELIVERY_TIMEOUT),
                self._session.post(destination.url, data=body, headers=headers) as response,
            ):
                status = response.status
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return f"no answer ({type(error).__name__})", False
        return (None, True) if 200 <= status < 300 else (f"answered {status}", status == 410)


def _dead(row: Row, error: str) -> Alert:
    receiver = row["lane"].partition("/")[2]
    message = (
        f"A callback to {receiver} was given up: {error}. "
        "See `callback list --state dead`, and send them again with `callback replay`."
    )
    details = {"callback_id": row["id"], "task_id": row["task_id"], "trace_id": row["trace_id"]}
    return Alert("dead_callback", row["tenant"], receiver, message, details, send=row["app_id"] is not None)
