"""Connections to PostgreSQL that never wait for ever. Imported only when the database is one."""

from typing import Any, Self

import psycopg

from agent_reach.store.dialects import APPLICATION, LOCK_WAIT, SILENT, STALL_LIMIT, StoreMisconfigured

STATEMENT_LIMIT = 8.0


class Connection(psycopg.Connection[Any]):
    """Gives up on a server that is frozen, or behind a proxy that has lost it. TCP notices neither."""

    # A little over the server's own limit, whose error is clearer. None while migrating.
    patience: float | None = STATEMENT_LIMIT + 2

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or self.patience)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(SILENT) from None


class Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        if query == "COMMIT":
            # Preparing is a round trip of its own, and its loss would pass for a commit in doubt.
            options["prepare"] = False
        return super().execute(query, params, **options)


def connect(arguments: list[Any], options: dict[str, Any]) -> Connection:
    defaults: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
    defaults |= {"application_name": APPLICATION, "cursor_factory": Cursor}
    if "," in options.get("host", ""):
        # libpq would settle for a standby.
        defaults["target_session_attrs"] = "read-write"
    try:
        connection = Connection.connect(*arguments, autocommit=True, **defaults | options)
    except psycopg.errors.ConnectionTimeout:
        raise psycopg.OperationalError(SILENT) from None
    # In another, a write could be done and its answer not fit the ledger.
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise StoreMisconfigured(
            f"the database's encoding is {encoding}: make one with "
            "`createdb --encoding UTF8 --template template0`, and set AGENT_REACH_DATABASE_URL to it"
        )
    # A frozen process must not hold its locks for ever, and a commit must mean that it is on disk.
    connection.execute(
        f"SET lock_timeout = '{LOCK_WAIT}s'; SET statement_timeout = '{STATEMENT_LIMIT}s';"
        f"SET idle_in_transaction_session_timeout = '{STALL_LIMIT}s';"
        "SELECT set_config('synchronous_commit', 'on', false) "
        "WHERE current_setting('synchronous_commit') = 'off'"
    )
    return connection
