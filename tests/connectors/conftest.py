import pytest

from tests.connectors.mcp_peers import peer_servers
from tests.support.rabbitmq import rabbitmq_server


@pytest.fixture(scope="session")
def peers():
    with peer_servers() as servers:
        yield servers


@pytest.fixture(scope="session")
def rabbit():
    with rabbitmq_server() as server:
        yield server
