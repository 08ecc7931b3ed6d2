"""Takes an erasure through every part that holds something of a user's."""

import asyncio
import time
from contextlib import suppress

from sqlalchemy import RowMapping, delete

from agent_reach.api.oauth import consents
from agent_reach.api.services import Services
from agent_reach.credentials.grants import Disconnected
from agent_reach.erasure.records import OutOfTime, Records
from agent_reach.erasure.report import ErasureReport, report_of
from agent_reach.net.data_folders import remove_data_of
from agent_reach.store.audit import GATEWAY, acting
from agent_reach.store.database import Transaction
from agent_reach.store.tables import agent_session, portal_session

# A call that was under way may store its trace or its file this much later, as may a node that was cut off.
LINGER = 3600.0
_TURN = 2.0


async def erase(services: Services, tenant: str, key: str, patience: float) -> ErasureReport | None:
    """One pass of an erasure that has begun, or None if it has ended. Passes may overlap, on any nodes."""
    if (standing := await services.erasures.advance(tenant, key)) is None:
        return None
    row, disabled = standing
    records = Records(services.database, services.ledger, row, time.monotonic() + patience)
    # Once they are enabled again, their accounts and profile are new ones.
    connections = await _erase_access(services, row, records) if disabled else []
    in_time = False
    with suppress(OutOfTime):
        await _withdraw_unsent(services, records)
        await services.traces.flush()
        await services.alerts.flush()
        await records.erase()
        in_time = True
    unresolved = await records.unresolved()
    finished = in_time and not await records.left()
    if not in_time:
        services.erasures.hurry((tenant, key))
    elif finished and row["asked_at"] + LINGER < await services.database.now():
        await services.erasures.end(row)
    return report_of(key, records.counts, connections, unresolved, finished=finished, in_time=in_time)


async def go_on(services: Services, due: list[tuple[str, ...]]) -> None:
    """In the background. One that fails holds up no other."""
    with acting(GATEWAY, "user.erase"):
        failures: list[object] = []
        for tenant, key in due:
            failures += await asyncio.gather(erase(services, tenant, key, _TURN), return_exceptions=True)
    for failure in failures:
        if isinstance(failure, BaseException):
            raise failure


async def _erase_access(services: Services, row: RowMapping, records: Records) -> list[Disconnected]:
    tenant, key = row["tenant"], row["user_key"]

    def remove(tx: Transaction) -> int:
        services.user_store.erase(tx, key)
        tx.change(delete(agent_session).filter_by(user_key=key))
        return tx.change(delete(portal_session).where(portal_session.c.user_key == key))

    connections = await services.credential_store.grants.disconnect(key)
    records.counts["consents"] += await consents.withdraw(services, key)
    for schedule in await services.schedules.of_user(tenant, key):
        await services.schedules.delete(schedule)
        records.counts["schedules"] += 1
    if scratch := services.off_limits.files.scratch:
        await asyncio.to_thread(remove_data_of, scratch.parent, tenant, key)
    await services.user_store.flush()
    records.counts["sessions"] += await services.database.transact(remove)
    return connections


async def _withdraw_unsent(services: Services, records: Records) -> None:
    """What has been sent is left to end, as a cancel would make it unknown."""
    for row in await records.unresolved():
        if row["state"] in ("AWAITING_APPROVAL", "PENDING"):
            task = await services.ledger.by_id(row["id"])
            # An undo sets right what was done for them, and a notice tells of a call that is cancelled here.
            if task and task.call.origin.is_for_caller and not (task.uncertain or task.restored):
                await services.control.withdraw(task)
                records.require_time()
