"""The one place that builds the gateway's parts and connects them."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from agent_reach.access.authentication import Authenticator
from agent_reach.access.directory import Directory
from agent_reach.access.nonces import Nonces
from agent_reach.api.services import Services
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.instances import Instances
from agent_reach.catalog.registry import Registry
from agent_reach.credentials.cipher import Cipher, load_cipher
from agent_reach.credentials.keeper import Keeper
from agent_reach.observe import logs
from agent_reach.observe.traces import FLUSH_INTERVAL, Traces
from agent_reach.pipeline.endings import Endings
from agent_reach.pipeline.runner import Runner
from agent_reach.pipeline.stack import admission, execution
from agent_reach.pipeline.watcher import POLL_INTERVAL, Watcher
from agent_reach.server.home import Home
from agent_reach.server.jobs import Jobs
from agent_reach.server.settings import CannotStart, Settings
from agent_reach.store.database import Database, StoreUnavailable
from agent_reach.store.ledger import LEASE, Ledger
from agent_reach.store.migrations import migrate
from agent_reach.store.revision import Revision, Siblings
from agent_reach.tasks.recovery import Recovery

REVISION_POLL = 0.25


@asynccontextmanager
async def running(settings: Settings, home: Home, siblings: Siblings) -> AsyncIterator[Services]:
    """The gateway's services, ready for calls. Leaving drains them, in the reverse order of what follows."""
    async with AsyncExitStack() as stack:
        occupancy = stack.enter_context(home.occupied())
        url = settings.database_url.get_secret_value() if settings.database_url else None
        database = Database(url or home.database)
        stack.push_async_callback(database.close)
        await database.transact(migrate)
        cipher = await _cipher(settings, home, database)
        ledger = Ledger(database)
        if url is None and occupancy.alone:
            await ledger.expire_leases()
        occupancy.share()

        revision = Revision(database, siblings)
        directory = Directory(database, revision, cipher)
        keeper = Keeper(database, revision, cipher)
        catalog = Catalog(database, revision, settings.defaults)
        logs.configure(settings.log_level, keeper.scrub_all)
        await revision.refresh()
        await _admit_first_operator(settings, home, directory)

        nonces = Nonces(home.nonces)
        stack.callback(nonces.close)
        traces = Traces(database)
        stack.push_async_callback(_last_flush, traces)
        instances = Instances(catalog)
        stack.push_async_callback(instances.close)
        watcher = Watcher(ledger)
        endings = Endings(ledger, watcher)
        runner = Runner(ledger, endings)
        recovery = Recovery(ledger, catalog, endings)
        await recovery.sweep()

        jobs = Jobs()
        stack.push_async_callback(jobs.stop)
        jobs.every(REVISION_POLL, revision.refresh)
        jobs.every(FLUSH_INTERVAL, traces.flush)
        jobs.every(POLL_INTERVAL, watcher.poll)
        jobs.every(LEASE / 4, runner.renew_leases)
        jobs.every(1, recovery.sweep)
        jobs.every(1, instances.close_replaced)
        stack.push_async_callback(runner.drain, 1)

        yield Services(
            authenticator=Authenticator(directory, nonces),
            directory=directory,
            keeper=keeper,
            catalog=catalog,
            registry=Registry(database, revision, catalog, keeper),
            revision=revision,
            ledger=ledger,
            watcher=watcher,
            traces=traces,
            invoke=admission(
                traces=traces,
                catalog=catalog,
                tasks=ledger,
                watcher=watcher,
                runner=runner,
                execute=execution(keeper=keeper, instances=instances),
            ),
        )


async def _cipher(settings: Settings, home: Home, database: Database) -> Cipher:
    def master_key(first: bool) -> str:
        if settings.master_key:
            return settings.master_key.get_secret_value()
        if not first and not home.master_key.exists():
            raise CannotStart(
                f"the master key is missing: restore {home.master_key}, or set AGENT_REACH_MASTER_KEY to the "
                "key that this database was encrypted under"
            )
        return home.secret(home.master_key)

    return await database.transact(lambda transaction: load_cipher(transaction, master_key))


async def _admit_first_operator(settings: Settings, home: Home, directory: Directory) -> None:
    if settings.admin_token:
        await directory.admit_first_operator(settings.admin_token.get_secret_value(), replace=True)
        return
    # On SQLite, whoever can write the home owns the database too, so deleting the file resets a lost token.
    token = home.secret(home.admin_token, "art_")
    if not await directory.admit_first_operator(token, replace=settings.database_url is None):
        home.admin_token.unlink(missing_ok=True)


async def _last_flush(traces: Traces) -> None:
    try:
        await traces.flush()
    except StoreUnavailable as error:
        logs.log.error("the last traces could not be stored", cause=str(error))
