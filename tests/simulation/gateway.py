"""All that the simulation knows of how a node is put together, and of how requests enter it."""

import asyncio
import time
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from agent_reach.approvals.voters import Voter
from agent_reach.calls.context import Request
from agent_reach.calls.timers import TICK
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.catalog.registry import Registry, Submission
from agent_reach.catalog.releases.canary_monitor import CanaryMonitor
from agent_reach.catalog.releases.store import ReleaseStore
from agent_reach.catalog.versions import Defaults
from agent_reach.credentials.signing_key import SigningKeys
from agent_reach.credentials.store import CredentialStore
from agent_reach.files.folder import FolderBlobs
from agent_reach.files.store import FileStore
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.authentication import Principal
from agent_reach.identity.idp_store import IdpStore
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import Operator, Operators
from agent_reach.identity.tenants import Tenants
from agent_reach.identity.user_store import UserStore
from agent_reach.ledger import nodes
from agent_reach.limits.counters import Counters
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.store import LimitStore
from agent_reach.net.addresses import OffLimits
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.traces import Traces
from agent_reach.policy.document import PolicyDocument
from agent_reach.policy.store import PolicyStore
from agent_reach.protocol.ids import trace_id_of
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import Metadata
from agent_reach.server.core import build_core, open_node
from agent_reach.server.jobs import Jobs
from agent_reach.store.board import Board
from agent_reach.store.migrations import migrate
from agent_reach.store.revision import Revision
from agent_reach.tasks.notices import Notice
from tests.simulation.checker import AMOUNT, COUNTED

TENANT = "shop"


class _NoSiblings:
    def announce(self, revision):
        pass

    async def caught_up(self, revision):
        pass


class _Jobs(Jobs):
    def __init__(self, stopping, slowest_poll):
        super().__init__(stopping)
        self._slowest_poll = slowest_poll

    def every(self, interval, job, wake=None):
        # The tick polls nothing: it is how a process tells that it has stood still.
        is_tick = interval == TICK and job.__name__ == "tick"
        super().every(interval if is_tick else max(interval, self._slowest_poll), job, wake)


class _Stores:
    """What every process holds of the configuration."""

    def __init__(self, database):
        self.revision = revision = Revision(database, _NoSiblings())
        self.cipher = database.cipher
        self.tenants = Tenants(database, revision)
        self.apps = AppStore(database, revision, self.cipher)
        self.users = UserStore(database, revision)
        self.operators = Operators(database, revision)
        self.credentials = CredentialStore(
            database, revision, self.cipher, lambda tenant: False, OffLimits.none(), ""
        )
        self.idps = IdpStore(database, revision, OffLimits.none(), self.credentials.known)
        self.catalog = Catalog(database, revision, Defaults())
        self.releases = ReleaseStore(revision, self.catalog)
        self.limits = LimitStore(database, revision)
        self.policies = PolicyStore(revision, self.catalog, lambda alert: None)


async def set_up(database):
    """What an operator does once: a tenant, its connectors and an app."""
    await database.transact(migrate)
    stores = _Stores(database)
    await stores.revision.refresh()
    await stores.tenants.create(TENANT, {})
    registry = Registry(
        database, stores.releases, stores.catalog, stores.credentials, stores.tenants, OffLimits.none()
    )
    admin = OperatorScope(Operator("admin", admin=True), "admin", stores.tenants)
    for name in ("shop.yaml", "checkout.yaml"):
        await registry.register(Submission(admin, TENANT, name, Path(__file__).with_name(name).read_text()))
    await stores.apps.create_app(
        TENANT, "agent", None, scopes=["*"], callback_origins=[], require_signature=False, allow_from=[]
    )
    total = {"of": f"`{AMOUNT}`", "max": 10**9, "window": 30 * 86400}
    rule = {"name": "counted", "actions": COUNTED, "total": total, "then": "deny"}
    await stores.policies.set(TENANT, PolicyDocument(rules=[rule]), lambda before: None)


class Gateway:
    """As `server/wiring.py` builds one, less the ports and all that no call here uses."""

    async def start(self, node):
        database = self._database = node.database
        stores = _Stores(database)
        await stores.revision.refresh()
        [app] = stores.apps.apps(None)
        self._principal, self._catalog = Principal(app), stores.catalog
        traces, alerts = Traces(database), Alerts(database, has_webhook=False)
        keys = await SigningKeys(database, stores.revision).open()
        member = open_node(database, node.locks, alerts, keys.database_id, only_home=False)
        await member.join()
        counters = Counters(node.world.folder / node.machine.name)
        core = self._core = build_core(
            database=database,
            revision=stores.revision,
            node=member,
            board=Board(node.world.folder / f"{node.machine.name}.board"),
            redis=None,
            catalog=stores.catalog,
            instances=Instances(stores.catalog, alerts, OffLimits.none(), None, None),
            file_store=FileStore(database, FolderBlobs(node.world.folder / "files")),
            app_store=stores.apps,
            idp_store=stores.idps,
            user_store=stores.users,
            operators=stores.operators,
            credential_store=stores.credentials,
            cipher=stores.cipher,
            limiter=Limiter(stores.limits, counters, None, None),
            policies=stores.policies,
            monitor=CanaryMonitor(stores.releases, stores.catalog, alerts),
            traces=traces,
            alerts=alerts,
            signing_keys=keys,
            public_url="http://gateway",
            task_concurrency=32,
        )
        self._ledger = core.parts.ledger
        await core.recovery.sweep()
        self._stopping, slowest = asyncio.Event(), node.world.slowest_poll
        self._upkeep, self._intake = _Jobs(asyncio.Event(), slowest), _Jobs(self._stopping, slowest)
        for job in (stores.revision.refresh, traces.flush, alerts.flush):
            self._upkeep.every(2, job)
        core.start_jobs(self._upkeep, self._intake)

    async def stop(self, drain_timeout):
        parts, give_up = self._core.parts, time.monotonic() + drain_timeout
        self._stopping.set()
        parts.watcher.release()
        await self._intake.ended()
        await parts.runner.drain(give_up)
        await self._intake.stop()
        await parts.runner.drain(time.monotonic() + 1)
        await self._upkeep.stop()
        await self._core.node.leave()

    async def invoke(self, action, params, mode, metadata):
        request = Request(self._principal, action, params, Metadata(**metadata), trace_id_of(None), mode)
        return await self._core.pipeline.invoke(request)

    async def poll(self, task_id):
        if task := await self._ledger.by_id(task_id):
            version = await self._catalog.version(task.version_id)
            return (await self._core.parts.whole_results.task(task, version.actions[task.action])).result
        return None

    async def cancel(self, task_id):
        if task := await self._ledger.by_id(task_id):
            await self._core.control.cancel(task)

    async def decide(self, task_id, allow):
        await self._core.approvals.decide(
            await self._ledger.by_id(task_id), Voter.operator("person"), None, approve=allow
        )

    async def resolve(self, task_id, applied):
        task = await self._ledger.by_id(task_id)
        await self._core.control.resolve(task, applied=applied, data=None, operator="person", reason=None)

    async def notify(self, url, notice):
        address, notices = urlsplit(url), self._core.notices
        task_id = address.path.split("/")[3]
        round_ = notices.require_token(task_id, address.query.removeprefix("token="))
        await notices.receive(task_id, round_, msgspec.convert(notice, Notice))
        return True

    async def retire(self, node_id):
        try:
            await nodes.retire(self._database, node_id)
        except Refusal as refusal:
            return refusal.reply.error.code == "not_found"
        return True
