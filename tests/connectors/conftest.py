import pytest

from tests.connectors.mcp_peers import peer_servers


@pytest.fixture(scope="session")
def peers():
    with peer_servers() as servers:
        yield servers
