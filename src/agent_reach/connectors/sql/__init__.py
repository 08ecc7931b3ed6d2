"""The `sql` kind: an action is one fixed statement, in a transaction of its own."""

from agent_reach.connectors.base import Connector, Host, Invocation, Kind, Outgoing
from agent_reach.connectors.sql.manifest import SqlAction, SqlManifest
from agent_reach.connectors.sql.rows import read_saved
from agent_reach.connectors.sql.sqlite import SqliteConnector


def _open(manifest: SqlManifest, host: Host) -> Connector:
    if manifest.is_sqlite:
        return SqliteConnector(manifest, host.off_limits.files)
    if manifest.is_mysql:
        from agent_reach.connectors.sql.mysql import MysqlConnector

        return MysqlConnector(manifest, host)
    from agent_reach.connectors.sql.postgres import PostgresConnector

    return PostgresConnector(manifest, host)


def _describe(manifest: SqlManifest, invocation: Invocation) -> Outgoing:
    action = invocation.action
    assert isinstance(action, SqlAction)
    values = {f":{name}": invocation.params.get(name) for name in action.parsed.names}
    return Outgoing("SQL", manifest.url, values, action.statement)


KIND = Kind(SqlManifest, _open, describe=_describe, read_saved=read_saved)
