"""What a manifest of kind `sql` adds to the common keys."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationInfo, field_validator, model_validator
from yarl import URL

from agent_reach.connectors.login import Login
from agent_reach.connectors.network import NetworkManifest
from agent_reach.connectors.sql.statement import Statement, parse
from agent_reach.manifest.checking import ActionCheck
from agent_reach.manifest.models import ActionSpec
from agent_reach.manifest.names import did_you_mean
from agent_reach.net.policy import Endpoint
from agent_reach.schema.compiling import declared_properties
from agent_reach.schema.params import DefaultUse, ParamRules

_SQLITE = "sqlite://"
_MYSQL = ("mysql", "mariadb")
_SERVERS = re.compile(r"([^/]*//)([^/?#]*)(.*)", re.DOTALL)
_MAX_SERVERS = 8
_PARAM = re.compile(r"(?<![^\W_])(?<!:):([^\W\d]\w*)")
_ONLY_PARAMS = re.compile(r"(?:[%_*\s]|:\w+\b)+")


class SqlAction(ActionSpec):
    refusal_details = {"sqlstate": "string", "constraint": "string"}
    is_mysql: ClassVar[bool] = False

    statement: str = Field(max_length=100_000)
    max_rows: int = Field(100, ge=1, le=10_000)

    @field_validator("statement")
    @classmethod
    def _one_statement(cls, text: str) -> str:
        parse(text, cls.is_mysql)
        return text

    @model_validator(mode="after")
    def _fits_the_params(self) -> Self:
        if unknown := set(self.parsed.uses) - self._params:
            near = did_you_mean(min(unknown), self._params)
            raise ValueError(
                f":{min(unknown)} is not a param{near}; add it to input_schema's properties or to bind"
            )
        return self

    @cached_property
    def _params(self) -> set[str]:
        return {*declared_properties(self.input_schema), *self.bind}

    @cached_property
    def parsed(self) -> Statement:
        return parse(self.statement, self.is_mysql)

    def check_with(self, check: ActionCheck) -> None:
        for text in self.parsed.quoted:
            # `'urn:id'` may be meant as it stands, where the statement also has a real `:id`.
            is_pattern = _ONLY_PARAMS.fullmatch(text[1:-1])
            for name in _PARAM.findall(text):
                if name in self._params and (is_pattern or name not in self.parsed.uses):
                    check.refuse(("statement",), _inside_quotes(name, text, self.is_mysql))

    @property
    def answer_schema(self) -> dict[str, Any]:
        counts = {} if self.effect == "read" else {"changed": {"type": "integer"}}
        if counts and self.is_mysql:
            counts["inserted_id"] = {"type": "integer"}
        return {
            "type": "object",
            "properties": counts | {"truncated": {"type": "boolean"}, "rows": {"type": "array"}},
        }

    def default_use(self, param: str) -> DefaultUse:
        return "nobody" if param in self.parsed.kept_if_null else "gateway"


class MysqlAction(SqlAction):
    is_mysql = True


def _inside_quotes(name: str, text: str, mysql: bool) -> str:
    def joined(*parts: str) -> str:
        # To MySQL, `||` is OR.
        return f"CONCAT({', '.join(parts)})" if mysql and parts[1:] else " || ".join(parts)

    before, _, after = text.lstrip("Ee")[1:-1].partition(f":{name}")
    pieces = [f"'{before}'"] * bool(before) + [f":{name}"] + [f"'{after}'"] * bool(after)
    itself = joined("':'", f"'{name}'")
    return (
        f":{name} is inside quotes, where it is text and not the param; write {joined(*pieces)}. "
        f"For the text itself, write {itself}"
    )


def _each_server(text: str) -> list[URL]:
    """libpq's `//a:5432,b:5433/database` as one URL for each server."""
    if (parts := _SERVERS.fullmatch(text)) is None:
        return [URL(text)]
    scheme, servers, rest = parts.groups()
    if "@" in servers:
        # A comma may be part of a password, which no error should quote.
        return [URL(f"{scheme}{servers.replace(',', '%2C')}{rest}")]
    if servers.count(",") >= _MAX_SERVERS:
        raise ValueError(f"must list at most {_MAX_SERVERS} hosts")
    return [URL(f"{scheme}{server}{rest}") for server in re.split(", *", servers)]


# What a health check runs.
PING = SqlAction.model_construct(
    name="check", description="", input_schema={}, effect="read", statement="SELECT 1"
)


class SqlManifest(NetworkManifest):
    is_mysql: ClassVar[bool] = False

    kind: Literal["sql"]
    url: str
    auth: Login | None = None
    tls: Literal["required", "none"] = "required"
    # Its database is on the server that holds the gateway's own, which may trust the gateway's address.
    gateway_server: bool = False
    actions: Sequence[SqlAction] = Field(min_length=1)

    @field_validator("url")
    @classmethod
    def _usable_url(cls, text: str) -> str:
        text = text.strip()
        if text.startswith(f"{_SQLITE}/") and "\0" not in text:
            return text
        first, *others = urls = _each_server(text)
        if first.user is not None or first.password is not None:
            raise ValueError("must hold no user or password; name a credential in `auth`")
        for url in urls:
            is_host = url.raw_host and not {"%", ",", "/", "@"} & set(url.raw_host)
            if (
                url.scheme not in ("postgresql", "postgres", *_MYSQL)
                or not is_host
                or not url.path.strip("/")
            ):
                raise ValueError(
                    "must read postgresql://host:5432/database, mysql://host:3306/database, "
                    "or sqlite:///absolute/path.db"
                )
        if others and cls.is_mysql:
            raise ValueError("must name one MySQL server; list other ways to it in `egress.backups`")
        if first.query_string or first.fragment or "\0" in first.path:
            chosen = ", and of several hosts the primary is used" if others else ""
            raise ValueError(f"must hold no `?` or `#`; TLS is set by `tls` and `egress`{chosen}")
        name, driver, extra = (
            ("MySQL", "asyncmy", "mysql") if cls.is_mysql else ("PostgreSQL", "psycopg", "postgres")
        )
        if find_spec(driver) is None:
            raise ValueError(f"{name} needs {driver}, which is missing; install agent-reach-gateway[{extra}]")
        return text

    @model_validator(mode="after")
    def _keys_that_apply(self) -> Self:
        name = "MySQL" if self.is_mysql else "PostgreSQL"
        if self.is_sqlite:
            if useless := self.model_fields_set & {"auth", "tls", "egress", "gateway_server"}:
                raise ValueError(f"a SQLite file has no use for `{min(useless)}`; remove it")
        elif self.auth is None:
            raise ValueError(f"{name} needs a login; add `auth: {{credential: NAME}}`, holding user:password")
        elif self.egress.uses_proxy:
            raise ValueError(f"{name} cannot be reached through a proxy; remove it from `egress`")
        elif self.tls == "none" and (self.egress.ca or self.egress.client_certificate):
            raise ValueError("`tls: none` uses no certificates; remove it, or remove them from `egress`")
        elif self.endpoints()[1:] and (self.egress.addresses or self.egress.backups):
            raise ValueError(
                "`url` lists the servers already; remove `addresses` and `backups` from `egress`"
            )
        elif self.is_mysql and self.gateway_server:
            raise ValueError("`gateway_server` is for PostgreSQL; remove it")
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _in_its_dialect(
        cls, data: Any, handler: ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Any:
        """How a statement is read, down to its quotes and comments, depends on `url`."""
        url = data.get("url") if isinstance(data, dict) else None
        if not cls.is_mysql and isinstance(url, str) and url.strip().partition(":")[0].lower() in _MYSQL:
            return MysqlManifest.model_validate(data, context=info.context)
        return handler(data)

    def mistakes(self) -> Iterator[tuple[tuple[str | int, ...], str]]:
        database = "MySQL" if self.is_mysql else "SQLite"
        # PostgreSQL reads a NULL there as no limit.
        for index, action in enumerate(self.actions if self.is_sqlite or self.is_mysql else ()):
            rules = ParamRules(action.input_schema, action.aliases, action.bind, action.default_use)
            for name in dict.fromkeys(action.parsed.row_counts):
                if name not in action.bind and name not in rules.always_sent:
                    cause = (
                        f":{name} is NULL when it is left out, which {database} refuses as a LIMIT or "
                        "OFFSET; give the param a `default`, or list it in `required`"
                    )
                    yield ("actions", index, "statement"), cause

    @property
    def is_sqlite(self) -> bool:
        return self.url.startswith(_SQLITE)

    @property
    def database(self) -> str:
        """A SQLite file's path, or a database's name on its server."""
        return (
            "/" + self.url.removeprefix(_SQLITE).lstrip("/")
            if self.is_sqlite
            else _each_server(self.url)[0].path.strip("/")
        )

    def endpoints(self) -> list[Endpoint]:
        if self.is_sqlite:
            return []
        scheme, port = ("mysql", 3306) if self.is_mysql else ("postgresql", 5432)
        return [Endpoint(scheme, url.raw_host or "", url.port or port) for url in _each_server(self.url)]

    def credential_names(self) -> list[str]:
        return super().credential_names() + ([self.auth.credential] if self.auth else [])

    @property
    def touches_host(self) -> bool:
        return self.is_sqlite or self.gateway_server


class MysqlManifest(SqlManifest):
    is_mysql = True

    actions: Sequence[MysqlAction] = Field(min_length=1)
