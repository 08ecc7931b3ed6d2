"""Builds the core: the pipeline, the ledger, and the background work that brings every task to its end."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agent_reach.approvals.decisions import Approvals
from agent_reach.approvals.notifier import NOTICES_AT_ONCE, Notifier
from agent_reach.calls.canary import CanaryObserver
from agent_reach.calls.duplicates import Duplicates
from agent_reach.calls.file_query import FileQueries
from agent_reach.calls.layers.approval import Holding
from agent_reach.calls.layers.breaker import Breakers
from agent_reach.calls.layers.cache import ReadCache
from agent_reach.calls.layers.defer import Completions
from agent_reach.calls.layers.limit import Limits
from agent_reach.calls.layers.session import SessionTracker
from agent_reach.calls.masking import Masker
from agent_reach.calls.pipeline import Pipeline
from agent_reach.calls.recorder import OutcomeRecorder
from agent_reach.calls.redactions import Redactions
from agent_reach.calls.runner import Runner
from agent_reach.calls.settling_links import SettlingLinks
from agent_reach.calls.stack import Parts
from agent_reach.calls.timers import TICK
from agent_reach.calls.tracing import Tracer
from agent_reach.calls.whole_results import WholeResults
from agent_reach.calls.write_stamps import WriteStamps
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.catalog.releases.canary_monitor import CanaryMonitor
from agent_reach.credentials.signing_key import SigningKeys
from agent_reach.credentials.store import CredentialStore
from agent_reach.files.store import FileStore
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.idp_store import IdpStore
from agent_reach.identity.operators import Operators
from agent_reach.identity.restoring import sign_everybody_out
from agent_reach.identity.user_store import UserStore
from agent_reach.ledger import queues
from agent_reach.ledger.clock import LedgerClock
from agent_reach.ledger.failover import note_primary
from agent_reach.ledger.node_locks import NodeLocks
from agent_reach.ledger.nodes import Node
from agent_reach.ledger.restoring import doubt_unfinished_writes
from agent_reach.ledger.rows import TaskCodec
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.task import FOREVER, LEASE
from agent_reach.ledger.watcher import POLL_INTERVAL, Watcher
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.redis_client import RedisClient
from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.traces import Traces
from agent_reach.policy.sessions import SessionStore
from agent_reach.policy.store import PolicyStore
from agent_reach.schedules.claims import skip_due_slots
from agent_reach.server.jobs import Jobs
from agent_reach.store.audit import Audit
from agent_reach.store.board import Board
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction
from agent_reach.store.revision import Revision
from agent_reach.tasks.companions import Companions
from agent_reach.tasks.control import TaskControl
from agent_reach.tasks.notices import Notices
from agent_reach.tasks.poller import POLLS_PER_CONNECTOR, JobPoller
from agent_reach.tasks.probe import Prober
from agent_reach.tasks.reconciler import CHECKS_PER_CONNECTOR, Reconciler
from agent_reach.tasks.recovery import Recovery
from agent_reach.tasks.worker import Worker
from agent_reach.workflows.driver import TURNS_PER_CONNECTOR, WorkflowDriver
from agent_reach.workflows.undoing import Undoing

# How soon work that another process queued is noticed.
QUEUE_POLL = 0.25
_FAILOVER = (
    "An asynchronous standby has taken over the database, and may lack the last commits. {} unfinished "
    "writes may have been done, so they are UNKNOWN and are not sent. The last calls may be forgotten, and "
    "their repeats sent again: compare them with your systems. Make the last admin changes again."
)
_OLDER_COPY = (
    "The database is a copy from an earlier time. {} unfinished writes may have been done since, so they are "
    "UNKNOWN and are not sent. Calls made after the copy are forgotten: have the apps drop their retries. "
    "Whoever was revoked, disabled, disconnected or erased after it is back: do that again."
)


@dataclass(frozen=True, slots=True)
class Core:
    node: Node
    parts: Parts
    pipeline: Pipeline
    recorder: OutcomeRecorder
    control: TaskControl
    approvals: Approvals
    notices: Notices
    reconciler: Reconciler
    recovery: Recovery
    # Takes the jobs that go on while calls drain, and those that take on new work.
    start_jobs: Callable[[Jobs, Jobs], None]


def open_node(
    database: Database, locks: NodeLocks, alerts: Alerts, database_id: str, *, only_home: bool
) -> Node:
    """Follow it with `Node.join`."""
    if not only_home:
        database.on_new_timeline = partial(note_primary, partial(_doubt_failover, alerts))
    return Node(database, locks, database_id, partial(_distrust, alerts), only_home=only_home)


def build_core(
    *,
    database: Database,
    revision: Revision,
    node: Node,
    board: Board,
    redis: RedisClient | None,
    catalog: Catalog,
    instances: Instances,
    file_store: FileStore,
    app_store: AppStore,
    idp_store: IdpStore,
    user_store: UserStore,
    operators: Operators,
    credential_store: CredentialStore,
    cipher: Cipher,
    limiter: Limiter,
    policies: PolicyStore,
    monitor: CanaryMonitor,
    traces: Traces,
    alerts: Alerts,
    signing_keys: SigningKeys,
    public_url: str,
    task_concurrency: int,
) -> Core:
    ledger, clock = Ledger(database, TaskCodec(cipher, signing_keys.salt), alerts), LedgerClock(database)
    watcher, masker, completions = (
        Watcher(ledger),
        Masker(credential_store),
        Completions(public_url, signing_keys.for_task),
    )
    tracer, observer = Tracer(traces, masker), CanaryObserver(monitor, catalog, masker)
    stamps = WriteStamps(board, redis, node, catalog, revision)
    cache = ReadCache(revision, catalog, stamps)
    settling_links = SettlingLinks(public_url)
    whole_results = WholeResults(
        file_store, alerts, signing_keys.salt, settling_links, Redactions(policies, catalog)
    )
    recorder = OutcomeRecorder(ledger, watcher, alerts, tracer, cache, whole_results, settling_links)
    runner, breakers = Runner(ledger, node, recorder, watcher, tracer), Breakers(alerts)
    sessions = SessionStore(database, signing_keys.salt)
    tracker = SessionTracker(sessions, policies, catalog, whole_results)
    parts = Parts(
        catalog=catalog,
        app_store=app_store,
        user_store=user_store,
        credential_store=credential_store,
        instances=instances,
        file_store=file_store,
        whole_results=whole_results,
        file_queries=FileQueries(
            file_store, tracker, catalog.defaults.max_response_bytes, whole_results.redactor_for
        ),
        ledger=ledger,
        watcher=watcher,
        runner=runner,
        duplicates=Duplicates(database, ledger, catalog, recorder),
        breakers=breakers,
        limits=Limits(limiter),
        policies=policies,
        sessions=sessions,
        tracker=tracker,
        cache=cache,
        completions=completions,
        settling_links=settling_links,
        observer=observer,
        tracer=tracer,
        alerts=alerts,
        holding=Holding(app_store, idp_store, alerts, public_url),
    )
    pipeline = Pipeline(parts)
    invoke, companions = pipeline.invoke, Companions(catalog, masker, whole_results.redactions)
    worker = Worker(database, revision, node, parts, recorder, pipeline.stacks.execute)
    recovery = Recovery(database, ledger, node, clock, catalog, recorder)
    notices = Notices(database, cipher, parts, recorder)
    prober = Prober(companions, invoke, masker)
    reconciler = Reconciler(database, ledger, clock, catalog, companions, prober, recorder, invoke)
    poller = JobPoller(database, parts, companions, recorder, invoke)
    control = TaskControl(database, catalog, runner, recorder, watcher)
    undoing = Undoing(database, companions, control, alerts, invoke)
    driver = WorkflowDriver(database, revision, parts, invoke, undoing, recorder)

    def start_jobs(upkeep: Jobs, intake: Jobs) -> None:
        upkeep.every(TICK, runner.timers.tick)
        upkeep.every(POLL_INTERVAL, watcher.poll)
        upkeep.every(QUEUE_POLL, stamps.tell)
        upkeep.every(LEASE / 4, runner.renew_leases)
        upkeep.every(LEASE / 4, lambda: node.beat([each.name for each in breakers.open_ones()]))
        intake.consume(worker, worker.run, task_concurrency, recorder.queued, limiter.reserve)
        for unknown in (True, False):
            intake.consume(
                queues.due_checks(database, unknown=unknown), reconciler.check_due, CHECKS_PER_CONNECTOR
            )
        intake.consume(queues.due_polls(database), poller.turn, POLLS_PER_CONNECTOR)
        intake.consume(queues.due_runs(database), driver.turn, TURNS_PER_CONNECTOR, recorder.run_due)
        intake.consume(queues.due_notices(database), Notifier(database, parts, invoke).send, NOTICES_AT_ONCE)
        upkeep.every(QUEUE_POLL, queues.QueuePoller(database, upkeep.wakers | intake.wakers).look)
        intake.every(1, recovery.sweep)
        intake.every(1, notices.sweep, wake=recorder.deferred)
        intake.every(1, partial(observer.compare, invoke), wake=observer.wake)
        intake.every(15, worker.measure_queues)

    approvals = Approvals(
        database,
        catalog,
        parts.app_store,
        recorder,
        masker,
        ledger,
        revision,
        operators,
        user_store,
        pipeline.stacks.judging,
    )
    return Core(
        node, parts, pipeline, recorder, control, approvals, notices, reconciler, recovery, start_jobs
    )


def _doubt_failover(alerts: Alerts, tx: Transaction) -> None:
    """Nobody is signed out unless a node's beats prove a loss."""
    found = {"writes_in_doubt": doubt_unfinished_writes(tx, FOREVER), "skipped_schedules": skip_due_slots(tx)}
    Audit(None, "database", change="database.failover").keep(tx, after=found)
    alerts.store(tx, Alert("older_copy", None, "failover", _FAILOVER.format(found["writes_in_doubt"])))


def _distrust(alerts: Alerts, tx: Transaction, before: float) -> None:
    """As `restore` does, for a copy that was put in place by other means."""
    found = {
        "writes_in_doubt": doubt_unfinished_writes(tx, before),
        "skipped_schedules": skip_due_slots(tx),
        "consents_ended": sign_everybody_out(tx, before),
    }
    Audit(None, "database", change="database.older_copy").keep(tx, after=found)
    alerts.store(tx, Alert("older_copy", None, "database", _OLDER_COPY.format(found["writes_in_doubt"])))
