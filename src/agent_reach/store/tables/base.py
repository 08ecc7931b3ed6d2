"""What all tables share."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Dialect,
    Index,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    text,
)

from agent_reach.protocol import jsonio


class Json(TypeDecorator[Any]):
    """JSON kept as text, because PostgreSQL's own type reorders keys and refuses `\\u0000`."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else jsonio.text(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else jsonio.trusted_loads(value)


def partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    """Its migration gives PostgreSQL the same condition. To name that dialect here would import it."""
    return Index(name, *columns, unique=unique, sqlite_where=text(where))


metadata = MetaData()

revision = Table("revision", metadata, Column("number", BigInteger, nullable=False))

# The last hour's changes. `changed` lists a kind and a key for each row that one touched.
change_log = Table(
    "change_log",
    metadata,
    Column("revision", BigInteger, primary_key=True, autoincrement=False),
    Column("previous", BigInteger, nullable=False),
    Column("changed", Json, nullable=False),
)
