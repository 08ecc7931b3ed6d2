"""The one place that builds the gateway's parts and connects them."""

import asyncio
import importlib
import os
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial

from agent_reach.api.access_watch import RECHECK, AccessWatch
from agent_reach.api.list_watch import LOOK, ListWatch
from agent_reach.api.services import Services
from agent_reach.approvals.files import TaskFiles
from agent_reach.calls.masking import Masker
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.data_sweeper import DataSweeper
from agent_reach.catalog.doctor import Doctor
from agent_reach.catalog.drafts import PRUNE_SAVES_INTERVAL, Drafts, prune_saves
from agent_reach.catalog.health import Health
from agent_reach.catalog.instances import Instances
from agent_reach.catalog.pinning_user import PinningUsers
from agent_reach.catalog.registry import Registry
from agent_reach.catalog.releases.canary_monitor import CanaryMonitor
from agent_reach.catalog.releases.controls import ReleaseControls
from agent_reach.catalog.releases.store import ReleaseStore
from agent_reach.catalog.session_sweeper import ENDING_INTERVAL, end_dropped_sessions
from agent_reach.connectors.state.keeping import StateKeeping
from agent_reach.credentials.signing_key import SigningKeys
from agent_reach.credentials.store import CredentialStore
from agent_reach.files.sweeper import SWEEP_INTERVAL, Sweeper
from agent_reach.identity.access_tokens import AccessTokens
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.authentication import Authenticator
from agent_reach.identity.erasures import Erasures
from agent_reach.identity.idp_store import IdpStore
from agent_reach.identity.nonces import Nonces
from agent_reach.identity.operators import Operators
from agent_reach.identity.tenants import Tenants
from agent_reach.identity.user_proofs import UserProofs
from agent_reach.identity.user_store import UserStore
from agent_reach.ledger import queues
from agent_reach.ledger.node_locks import NodeLocks
from agent_reach.ledger.retention import Periods, Retention
from agent_reach.ledger.webhooks import DELIVERIES_PER_ORIGIN, WebhookSender
from agent_reach.limits.nonces import ClusterNonces
from agent_reach.limits.store import LimitStore
from agent_reach.net.addresses import OffLimits
from agent_reach.net.offload import stop_offloading
from agent_reach.net.package_folders import SWEEP_SECONDS, PackageSweeper
from agent_reach.net.private_files import PrivateFiles
from agent_reach.net.tls import AuthorityFile
from agent_reach.observe import logs
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.export import exporting
from agent_reach.observe.logs import log
from agent_reach.observe.reports import Reports
from agent_reach.observe.tally import TALLY_INTERVAL, Tally
from agent_reach.observe.targets import TargetWatch
from agent_reach.observe.traces import FLUSH_INTERVAL, Traces
from agent_reach.policy.sessions import PRUNE_INTERVAL
from agent_reach.policy.store import PolicyStore
from agent_reach.protocol import tokens
from agent_reach.schedules.scheduler import SCHEDULE_POLL, Scheduler
from agent_reach.schedules.store import ScheduleStore
from agent_reach.server.core import build_core, open_node
from agent_reach.server.file_stores import bucket_of, open_file_store
from agent_reach.server.home import Home
from agent_reach.server.jobs import Jobs
from agent_reach.server.keys import open_keyring
from agent_reach.server.limiting import open_limits, open_redis
from agent_reach.server.peers import PeerWatch
from agent_reach.server.secret_files import secret_files
from agent_reach.server.settings import CannotStart, Settings
from agent_reach.server.stores import StoreAddresses, postgres_places, redis_places
from agent_reach.store import tombstones
from agent_reach.store.board import Board
from agent_reach.store.database import Database, StoreUnavailable
from agent_reach.store.dialects import risks
from agent_reach.store.migrations import migrate, require_migrated
from agent_reach.store.resealing import Resealer
from agent_reach.store.revision import Revision, Siblings
from agent_reach.tools.search.finder import ModelUnusable, Search

REVISION_POLL = 0.25


@asynccontextmanager
async def running(
    settings: Settings, home: Home, siblings: Siblings, url: str, admin_port: int, stop: asyncio.Event
) -> AsyncIterator[Services]:
    """The gateway's services, ready for calls. They drain once `stop` is set, and close in reverse order."""
    async with AsyncExitStack() as stack:
        occupancy = stack.enter_context(home.occupied())
        database = Database(
            settings.database_url.get_secret_value() if settings.database_url else home.database
        )
        stack.push_async_callback(database.close)
        if settings.database_url is None and not occupancy.alone:
            await database.read(require_migrated)
        await database.transact(migrate)
        revision = Revision(database, siblings)
        keyring = await open_keyring(settings, home, database, revision)
        cipher, signing_keys = keyring.cipher, await SigningKeys(database, revision).open()
        if settings.database_url is None and occupancy.alone:
            await database.transact(queues.release_claims)
        occupancy.share()

        private_files = PrivateFiles(home.path, secret_files(settings))
        off_limits = OffLimits(admin_ports=[admin_port], stores=(), files=private_files)
        tenants, operators = Tenants(database, revision), Operators(database, revision)
        app_store = AppStore(database, revision, cipher)
        user_store = UserStore(database, revision)
        erasures = Erasures(database, revision)
        public_url = str(settings.public_url or url).rstrip("/")
        credential_store = CredentialStore(
            database,
            revision,
            cipher,
            lambda name: tenants.named(name).rules.require_dynamic_credentials,
            off_limits,
            public_url,
        )
        stack.push_async_callback(credential_store.close)
        idp_store = IdpStore(database, revision, off_limits, credential_store.known)
        user_proofs = UserProofs(idp_store, user_store)
        stack.push_async_callback(user_proofs.close)
        access_tokens = AccessTokens(database, app_store, idp_store, user_store)
        catalog = Catalog(database, revision, settings.defaults)
        credential_store.served = lambda tenant: [
            version.manifest for offer in catalog.offers(tenant) for version in offer.live
        ]
        # Next to the catalog, so that no call comes between a connector's change and its policies' answer.
        policies = PolicyStore(revision, catalog, lambda alert: alerts.note(alert))
        release_store = ReleaseStore(revision, catalog)
        release_store.observers.append(policies)
        limits = LimitStore(database, revision)
        for chosen in filter(None, (settings.admin_token, settings.alert_secret)):
            credential_store.known.add_own(chosen.get_secret_value())
        for secret in bucket.secrets if (bucket := bucket_of(settings)) else ():
            credential_store.known.add_own(secret)
        credential_store.known.follow_hashes(app_store.issued_hashes, operators.issued_hashes)
        logs.configure(settings.log_level, credential_store.known.scrub_log)
        await revision.refresh()
        await _admit_first_operator(settings, home, operators)

        stores = StoreAddresses(_store_places(settings), off_limits)
        stack.push_async_callback(stores.close)
        await stores.refresh()
        file_store = await open_file_store(settings, home, database, tenants.file_limits)
        stack.push_async_callback(file_store.close)
        search = await _search(settings, catalog)
        nonces = Nonces(home.nonces)
        stack.callback(nonces.close)
        traces = Traces(database, Masker(credential_store).earlier_entry)
        stack.push_async_callback(_last_flush, traces)
        stack.push_async_callback(_last_flush, traces.tally)
        await stack.enter_async_context(exporting(traces))
        alerts = Alerts(
            database, has_webhook=settings.alert_webhook is not None, scrub=credential_store.known.scrub_alert
        )
        stack.push_async_callback(_last_flush, alerts)
        stack.push_async_callback(_last_flush, user_store)
        redis, board = open_redis(stack, settings, alerts), stack.enter_context(closing(Board(home.board)))
        limiter = open_limits(stack, home, limits, redis)
        locks = stack.enter_context(closing(NodeLocks(home.nodes)))
        node = open_node(
            database, locks, alerts, signing_keys.database_id, only_home=settings.database_url is None
        )
        await node.join()
        for risk in await database.read(risks):
            log.warning(risk)
        # After the connectors have closed, and their programs have ended.
        stack.push_async_callback(node.leave)
        if settings.database_url:
            await node.look_for_others()
        cluster_nonces = ClusterNonces(redis, database, lambda: node.was_alone)
        state = StateKeeping(database, locks.path(node.id), settings.mcp_programs)
        stack.push_async_callback(state.siblings.close)
        instances = Instances(catalog, alerts, off_limits, locks.path(node.id), state)
        stack.push_async_callback(instances.close)
        stack.push_async_callback(stop_offloading)
        health = Health(catalog, instances, credential_store, alerts)
        stack.push_async_callback(health.close)
        monitor = CanaryMonitor(release_store, catalog, alerts)
        core = build_core(
            database=database,
            revision=revision,
            node=node,
            board=board,
            redis=redis,
            catalog=catalog,
            instances=instances,
            file_store=file_store,
            app_store=app_store,
            idp_store=idp_store,
            user_store=user_store,
            operators=operators,
            credential_store=credential_store,
            cipher=cipher,
            limiter=limiter,
            policies=policies,
            monitor=monitor,
            traces=traces,
            alerts=alerts,
            signing_keys=signing_keys,
            public_url=public_url,
            task_concurrency=settings.task_concurrency,
        )
        ledger, watcher, runner = core.parts.ledger, core.parts.watcher, core.parts.runner
        webhooks = WebhookSender(
            database,
            revision,
            app_store,
            alerts,
            settings.alert_webhook,
            settings.callback_delays,
            off_limits,
        )
        stack.push_async_callback(webhooks.close)
        scheduler = Scheduler(database, revision, cipher, core.parts, core.pipeline.invoke)
        await core.recovery.sweep()

        # These go on while calls drain.
        upkeep = Jobs(asyncio.Event())
        stack.push_async_callback(upkeep.stop)
        upkeep.every(REVISION_POLL, revision.refresh)
        upkeep.every(REVISION_POLL, PeerWatch(revision, siblings, board, redis, node).turn)
        upkeep.every(FLUSH_INTERVAL, traces.flush)
        upkeep.every(TALLY_INTERVAL, traces.tally.flush)
        if settings.database_url:
            upkeep.every(1, database.end_stalled)
            upkeep.every(0.5, node.look_for_others)
            upkeep.every(10, cluster_nonces.prune)
        if redis:
            upkeep.every(0.25, cluster_nonces.tell_redis)
        upkeep.every(0.5, alerts.flush)
        upkeep.every(0.5, user_store.flush)
        upkeep.every(5, user_proofs.keep_keys_fresh)
        access_watch = AccessWatch()
        upkeep.every(RECHECK, access_watch.turn)
        list_watch = ListWatch(catalog, app_store)
        upkeep.every(LOOK, list_watch.turn)
        upkeep.every(1, instances.close_replaced)
        end_sessions = partial(end_dropped_sessions, state.store, catalog, credential_store, off_limits)
        upkeep.every(ENDING_INTERVAL, end_sessions, wake=state.store.more_to_end)
        upkeep.every(1, stores.refresh)
        upkeep.every(2, private_files.refresh)
        if authorities := os.getenv("SSL_CERT_FILE"):
            upkeep.every(2, AuthorityFile(authorities).refresh)
        upkeep.every(SWEEP_SECONDS, PackageSweeper(home.path).turn)
        upkeep.consume(
            queues.due_callbacks(database),
            webhooks.deliver,
            DELIVERIES_PER_ORIGIN,
            core.recorder.callback_owed,
        )

        # These take on new work, so they end as soon as the gateway is told to stop.
        intake = Jobs(stop)
        core.start_jobs(upkeep, intake)
        intake.every(0.25, health.turn)
        intake.every(1, monitor.turn, wake=monitor.decided)
        intake.every(SCHEDULE_POLL, scheduler.turn)
        if settings.search_model:
            intake.every(0.5, search.embed, wake=search.more_to_embed)
        intake.every(60, keyring.end_handovers)
        intake.every(600, access_tokens.prune)
        intake.every(PRUNE_INTERVAL, core.parts.sessions.prune)
        resealer = Resealer(database, signing_keys.salt)
        intake.every(1, resealer.turn, wake=resealer.busy)
        traces.tally.targets = tenants.targets
        intake.every(5, TargetWatch(database, alerts, tenants.targets).turn)
        intake.every(2, Retention(database, settings.task_retention, settings.trace_retention).turn)
        intake.every(SWEEP_INTERVAL, partial(Sweeper(database, file_store).turn, stop))

        async def drain() -> None:
            await stop.wait()
            give_up = time.monotonic() + settings.drain_timeout
            watcher.release()
            list_watch.release()
            await intake.ended()
            await runner.drain(give_up)
            await intake.stop()

        draining = asyncio.create_task(drain())
        # A request that was still arriving may have begun a call since.
        stack.push_async_callback(lambda: runner.drain(time.monotonic() + 1))
        stack.push_async_callback(lambda: draining)
        stack.callback(stop.set)

        registry = Registry(
            database,
            release_store,
            catalog,
            credential_store,
            tenants,
            off_limits,
            PinningUsers(app_store, idp_store, user_store, credential_store),
        )
        drafts = Drafts(database, revision, catalog, registry, release_store, credential_store, tenants)
        intake.every(1, drafts.end_overdue)
        if scratch := off_limits.files.scratch:
            intake.every(1, DataSweeper(database, catalog, scratch.parent).sweep)
        intake.every(PRUNE_SAVES_INTERVAL, partial(prune_saves, database))
        services = Services(
            authenticator=Authenticator(app_store, operators, user_proofs, nonces, cluster_nonces.use),
            limits=limits,
            limiter=limiter,
            policies=policies,
            sessions=core.parts.sessions,
            tracker=core.parts.tracker,
            tenants=tenants,
            operators=operators,
            app_store=app_store,
            cipher=cipher,
            keyring=keyring,
            idp_store=idp_store,
            user_store=user_store,
            erasures=erasures,
            off_limits=off_limits,
            public_url=public_url,
            signing_keys=signing_keys,
            credential_store=credential_store,
            catalog=catalog,
            registry=registry,
            drafts=drafts,
            controls=ReleaseControls(release_store, catalog, tenants),
            release_store=release_store,
            retention=Periods(settings.task_retention, settings.trace_retention),
            search=search,
            health=health,
            doctor=Doctor(credential_store, health, off_limits),
            revision=revision,
            ledger=ledger,
            whole_results=core.parts.whole_results,
            file_store=file_store,
            watcher=watcher,
            traces=traces,
            alerts=alerts,
            reports=Reports(database, traces.tally, tenants.targets),
            database=database,
            control=core.control,
            approvals=core.approvals,
            task_files=TaskFiles(database, core.parts.catalog, core.parts.tracer.masker, file_store),
            notices=core.notices,
            reconciler=core.reconciler,
            breakers=core.parts.breakers,
            masker=core.parts.tracer.masker,
            schedules=ScheduleStore(database, revision, app_store, catalog, cipher, scheduler),
            pipeline=core.pipeline,
            access_watch=access_watch,
            list_watch=list_watch,
            access_tokens=access_tokens,
            client_origins=tuple(str(each).rstrip("/") for each in settings.client_origins),
        )
        intake.every(1, partial(_go_on_erasing, services))
        intake.every(1, partial(_go_on_purging, services, stop))
        yield services


async def _go_on_erasing(services: Services) -> None:
    if due := services.erasures.due():
        erasing = await asyncio.to_thread(importlib.import_module, "agent_reach.api.erasing")
        await erasing.go_on(services, due)


async def _go_on_purging(services: Services, stop: asyncio.Event) -> None:
    if await services.database.read(tombstones.any_due):
        purge = await asyncio.to_thread(importlib.import_module, "agent_reach.api.deleting.purge")
        await purge.go_on(services, stop)


def _store_places(settings: Settings) -> list[tuple[str, int]]:
    places = postgres_places(url.get_secret_value()) if (url := settings.database_url) else []
    if (bucket := bucket_of(settings)) and bucket.server:
        places.append(bucket.server)
    return places + (redis_places(url.get_secret_value()) if (url := settings.redis_url) else [])


async def _search(settings: Settings, catalog: Catalog) -> Search:
    search = Search(catalog)
    if settings.search_model:
        try:
            await search.use_model(settings.search_model)
        except ModelUnusable as error:
            raise CannotStart(f"AGENT_REACH_SEARCH_MODEL: {error}") from None
    return search


async def _admit_first_operator(settings: Settings, home: Home, operators: Operators) -> None:
    if settings.admin_token:
        await operators.admit_first(settings.admin_token.get_secret_value(), replace=True)
        return
    # On SQLite, whoever can write the home owns the database too, so deleting the file resets a lost token.
    token = home.secret(home.admin_token, tokens.ADMIN)
    if not await operators.admit_first(token, replace=settings.database_url is None):
        home.admin_token.unlink(missing_ok=True)


async def _last_flush(buffer: Traces | Tally | Alerts | UserStore) -> None:
    try:
        await buffer.flush()
    except StoreUnavailable as error:
        logs.log.error("the last traces, alerts or users could not be stored", cause=str(error))
