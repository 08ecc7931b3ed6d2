"""What a manifest of kind `amqp` adds to the common keys."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self
from urllib.parse import unquote

from pamqp.commands import Basic
from pydantic import Field, field_validator, model_validator
from yarl import URL

from agent_reach.connectors.login import Login
from agent_reach.connectors.network import NetworkManifest
from agent_reach.manifest.checking import ActionCheck
from agent_reach.manifest.expressions import evaluate, expression, fields_below
from agent_reach.manifest.models import ActionSpec, Part
from agent_reach.net.policy import Endpoint
from agent_reach.protocol import jsonio
from agent_reach.schema.params import DefaultUse

Expression = Annotated[str, expression("params")]
# Headers travel in one frame, and RabbitMQ closes a connection that sends one over 128 KiB.
_MAX_HEADER_BYTES = 32 * 1024


class Message(NamedTuple):
    routing_key: str
    headers: dict[str, Any]
    body: bytes
    content_type: str


class Publish(Part):
    # The default exchange routes to the queue that the routing key names.
    exchange: str = ""
    routing_key: Expression | None = None
    headers: dict[str, Expression] = Field({}, max_length=64)
    body: Expression = "params"
    content_type: str = Field("application/json", pattern=r"^[\w.+-]+/[ -~]+$", max_length=128)
    # The exchange keeps a message with `x-delay`, or hands it to one that does. Default: ask the broker.
    delayed: bool | None = None

    @model_validator(mode="after")
    def _sendable(self) -> Self:
        try:
            Basic.Publish(exchange=self.exchange)
        except ValueError:
            raise ValueError("an exchange's name has up to 127 ASCII letters, digits and -_.:@#,/+") from None
        if not self.exchange and self.routing_key is None:
            raise ValueError("say where it goes: an `exchange`, or a queue's name as `routing_key`")
        if any(not 0 < len(name.encode()) <= 128 or name == "traceparent" for name in self.headers):
            raise ValueError("a header's name has 1 to 128 bytes, and traceparent is the gateway's to set")
        return self

    def message(self, params: dict[str, Any]) -> Message:
        """Raises `ValueError`."""
        roots = {"params": params}
        key = evaluate(self.routing_key, roots) if self.routing_key else ""
        if type(key) not in (str, int) or len(str(key).encode()) > 255:
            raise ValueError(f"the routing key, `{self.routing_key}`, must be text of at most 255 bytes")
        values = {name: evaluate(source, roots) for name, source in self.headers.items()}
        headers = {name: _header(value) for name, value in values.items() if value is not None}
        if len(jsonio.dumps(headers)) > _MAX_HEADER_BYTES:
            raise ValueError(f"the headers are larger than {_MAX_HEADER_BYTES} bytes")
        body = evaluate(self.body, roots)
        if body is None:
            raise ValueError(f"the body, `{self.body}`, is missing")
        if self.content_type.partition(";")[0].strip().lower().endswith(("/json", "+json")):
            return Message(str(key), headers, jsonio.dumps(body), self.content_type)
        if not isinstance(body, str):
            raise ValueError(f"the body, `{self.body}`, must be text to be sent as {self.content_type}")
        return Message(str(key), headers, body.encode(), self.content_type)


def _header(value: Any) -> Any:
    """What AMQP would round or cannot hold goes as JSON text."""
    exact = isinstance(value, str) or (isinstance(value, int) and -(2**63) <= value < 2**63)
    return value if exact else jsonio.text(value)


class AmqpAction(ActionSpec):
    refusal_details = {}

    publish: Publish

    @model_validator(mode="after")
    def _is_a_write(self) -> Self:
        if self.effect == "read":
            raise ValueError("publishing is not a read; remove `effect`")
        if self.no_effect:
            raise ValueError("`no_effect` lists HTTP statuses, which a broker has none of; remove it")
        return self

    def check_with(self, check: ActionCheck) -> None:
        check.mapping(("publish",), self.publish.model_dump(include={"routing_key", "headers", "body"}))

    def default_use(self, param: str) -> DefaultUse:
        key = self.publish.routing_key
        return "gateway" if key and param in (fields_below(key, "params") or ()) else "system"

    def unsendable(self, params: dict[str, Any]) -> list[str]:
        try:
            self.publish.message(params)
        except ValueError as problem:
            return [f"The message could not be made: {problem}."]
        return []


class AmqpManifest(NetworkManifest):
    kind: Literal["amqp"]
    url: str
    auth: Login
    actions: Sequence[AmqpAction] = Field(min_length=1)

    @field_validator("url")
    @classmethod
    def _usable_url(cls, text: str) -> str:
        text = text.strip()
        if "@" in text:
            raise ValueError("must hold no user or password; put user:password in the credential of `auth`")
        if not re.fullmatch(r"amqps?://[^\s/?#]+(/[^\s?#]{0,127})?", text) or not URL(text).raw_host:
            raise ValueError("must be amqps://host[:port][/vhost], or amqp:// for a broker without TLS")
        return text

    @model_validator(mode="after")
    def _certificates_need_tls(self) -> Self:
        if (self.egress.ca or self.egress.client_certificate) and not self.endpoints()[0].tls:
            raise ValueError("`egress` has certificates but the url has no TLS; write amqps://")
        return self

    @property
    def vhost(self) -> str:
        return unquote(URL(self.url).raw_path[1:]) or "/"

    def endpoints(self) -> list[Endpoint]:
        url = URL(self.url)
        tls = url.scheme == "amqps"
        return [Endpoint(url.scheme, url.raw_host or "", url.port or (5671 if tls else 5672), tls)]

    def credential_names(self) -> list[str]:
        return [*super().credential_names(), self.auth.credential]
