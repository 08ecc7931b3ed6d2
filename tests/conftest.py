import gc
import secrets

import pytest

from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate
from tests.support.gateway import Gateway, new_tenant
from tests.support.gitea import gitea_server
from tests.support.idp import idp_server
from tests.support.issuer import issuer_server
from tests.support.mysql import mysql_server
from tests.support.rabbitmq import rabbitmq_server
from tests.support.seaweed import seaweed_server
from tests.support.services import postgres_server
from tests.support.upstream import upstream_server

DATABASES = ["sqlite", "postgres"]
# A shared gateway ends with calls that tests left hanging.
HURRIED = {"AGENT_REACH_DRAIN_TIMEOUT": "1"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """It makes millions of objects that stay, which the garbage collector need not look at again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with mysql_server("mariadb") as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with mysql_server("mysql") as server:
        yield server


@pytest.fixture(scope="session")
def rabbit():
    with rabbitmq_server() as server:
        yield server


@pytest.fixture(scope="session")
def gitea():
    """Shared by all tests. Each makes users of its own."""
    with gitea_server() as server:
        yield server


@pytest.fixture(scope="session")
def seaweed():
    """Shared by all tests. Each makes a bucket of its own."""
    with seaweed_server() as server:
        yield server


@pytest.fixture(scope="session")
def idp():
    with idp_server() as server:
        yield server


@pytest.fixture(scope="session")
def gateway(tmp_path_factory):
    """Shared by all tests that do not stop or reconfigure it. Each takes a tenant of its own."""
    running = Gateway(tmp_path_factory.mktemp("gateway"), env=HURRIED, fresh=True).start()
    yield running
    running.stop()


@pytest.fixture(scope="module")
def postgres_gateway(tmp_path_factory, postgres):
    """Few modules need it, and its polling through all the others would cost more than its starts."""
    env = HURRIED | _on_postgres(postgres, migrated=True)
    running = Gateway(tmp_path_factory.mktemp("gateway"), env=env).start()
    yield running
    running.kill()


@pytest.fixture(params=DATABASES)
def each_gateway(request):
    return request.getfixturevalue("gateway" if request.param == "sqlite" else "postgres_gateway")


@pytest.fixture(params=DATABASES)
def database_env(request):
    """The settings of a new database of each kind. It is empty, unless `database` would migrate it anyway."""
    if request.param == "sqlite":
        return {}
    return _on_postgres(request.getfixturevalue("postgres"), migrated="database" in request.fixturenames)


@pytest.fixture
def own_gateway(tmp_path_factory):
    """Starts gateways that the test may stop, kill or configure."""
    started = []

    def start(*args, **options):
        started.append(Gateway(tmp_path_factory.mktemp("gateway"), *args, **options))
        return started[-1].start()

    yield start
    for running in started:
        running.stop()


@pytest.fixture
async def upstream():
    async with upstream_server() as server:
        yield server


@pytest.fixture
async def shop(gateway, upstream):
    async with new_tenant(gateway, upstream) as tenant:
        yield tenant


@pytest.fixture
async def each_shop(each_gateway, upstream):
    """Like `shop`, once on SQLite and once on PostgreSQL."""
    async with new_tenant(each_gateway, upstream) as tenant:
        yield tenant


def _on_postgres(postgres, migrated):
    return {
        "AGENT_REACH_DATABASE_URL": postgres.new_database(migrated),
        "AGENT_REACH_MASTER_KEY": secrets.token_hex(32),
    }


@pytest.fixture
def place(database_env, tmp_path):
    """Where a new, empty database of each kind is."""
    return database_env.get("AGENT_REACH_DATABASE_URL", tmp_path / "test.db")


@pytest.fixture
async def database(place):
    opened = Database(place)
    opened.cipher = Cipher({"k": bytes(32)})
    await opened.transact(migrate)
    yield opened
    await opened.close()


@pytest.fixture
async def issuer():
    async with issuer_server() as server:
        yield server
