"""Connections to PostgreSQL that never wait for ever. Imported only when the database is one."""

from typing import Any

import psycopg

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
            raise psycopg.OperationalError("PostgreSQL does not answer") from None


def connect(arguments: list[Any], options: dict[str, Any], lock_wait: int) -> Connection:
    defaults: dict[str, Any] = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 10}
    # By this, a restore sees that a gateway is running.
    defaults["application_name"] = "agent-reach"
    connection = Connection.connect(*arguments, autocommit=True, **defaults | options)
    # A frozen process must not hold its locks for ever, and a commit must mean that it is on disk.
    connection.execute(
        f"SET lock_timeout = '{lock_wait}s'; SET statement_timeout = '{STATEMENT_LIMIT}s';"
        "SET idle_in_transaction_session_timeout = '10s';"
        "SELECT set_config('synchronous_commit', 'on', false) "
        "WHERE current_setting('synchronous_commit') = 'off'"
    )
    return connection
