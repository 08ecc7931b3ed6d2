"""The `sql` kind: an action is one fixed statement, in a transaction of its own."""

from agent_reach.connectors.base import Connector, Host, Kind
from agent_reach.connectors.sql.manifest import SqlManifest
from agent_reach.connectors.sql.sqlite import SqliteConnector


def _open(manifest: SqlManifest, host: Host) -> Connector:
    if manifest.is_sqlite:
        return SqliteConnector(manifest, host.off_limits.files)
    from agent_reach.connectors.sql.postgres import PostgresConnector

    return PostgresConnector(manifest, host)


KIND = Kind(SqlManifest, _open)
