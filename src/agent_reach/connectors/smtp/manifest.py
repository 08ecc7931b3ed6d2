"""What a manifest of kind `smtp` adds to the common keys."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from yarl import URL

from agent_reach.connectors.network import NetworkManifest
from agent_reach.connectors.smtp.draft import Draft, InvalidMail, draft_of, mailbox_of
from agent_reach.connectors.smtp.login import MailLogin
from agent_reach.manifest.checking import ActionCheck
from agent_reach.manifest.expressions import ExpressionError, evaluate, expression, field_path, fields_below
from agent_reach.manifest.models import ActionSpec, Part
from agent_reach.manifest.names import did_you_mean
from agent_reach.net.addresses import refusal
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.protocol.file_paths import FilePath
from agent_reach.protocol.files import references_in
from agent_reach.schema.compiling import declared_properties
from agent_reach.schema.params import DefaultUse
from agent_reach.schema.view import SchemaView

FromParams = Annotated[str, expression("params")] | None


def _origin(text: str) -> str:
    url = URL(text)
    if url.scheme not in ("http", "https") or not url.raw_host or url.path_qs not in ("", "/") or url.user:
        raise ValueError("must be an origin with no path, such as https://files.example.com")
    if problem := refusal(url.raw_host, 0, ()):
        raise ValueError(problem)
    return Endpoint.of(url).origin


def _host(text: str) -> str:
    try:
        host = URL.build(host=text.strip()).raw_host
    except ValueError:
        host = None
    if not host:
        raise ValueError("must be a host alone, such as smtp.example.com; the port goes in `port`")
    return host


def _sender(text: str) -> str:
    mailbox_of(text, "from")
    return text


class Fields(Part):
    sender: FromParams = Field(None, alias="from")
    to: FromParams = None
    cc: FromParams = None
    bcc: FromParams = None
    reply_to: FromParams = None
    subject: FromParams = None
    text: FromParams = None
    html: FromParams = None
    attachments: FromParams = None


class SmtpAction(ActionSpec):
    refusal_details = {"status": "number", "refused": "array"}

    message: Fields = Field(default_factory=Fields)
    attachment_origins: list[Annotated[str, AfterValidator(_origin)]] = Field([], max_length=32)

    @model_validator(mode="after")
    def _sends_a_mail(self) -> Self:
        if self.effect not in (None, "write"):
            raise ValueError("a mail that is sent again arrives again; remove `effect`")
        if not self._sources.keys() & {"to", "cc", "bcc"}:
            raise ValueError("the mail has no recipient; add a param `to`, or set `message.to`")
        for field, source in self._sources.items():
            if unknown := (fields_below(source, "params") or set()) - self._declared:
                raise ValueError(
                    f"message.{field} reads {min(unknown)}, which is not a param"
                    f"{did_you_mean(min(unknown), self._declared)}; "
                    "add it to input_schema's properties or to bind"
                )
        return self

    @cached_property
    def _declared(self) -> set[str]:
        return {*declared_properties(self.input_schema), *self.bind}

    @cached_property
    def _sources(self) -> dict[str, str]:
        # Only a declared param is a default, or a caller could add a `bcc` that the author never offered.
        defaults = {
            name: f"params.{name}" for name in self._declared & Fields.model_fields.keys() - {"sender"}
        }
        if "body" in self._declared:
            defaults.setdefault("text", "params.body")
        return defaults | self.message.model_dump(by_alias=True, exclude_none=True)

    def fields(self, params: dict[str, Any]) -> dict[str, Any]:
        """Not yet checked. Raises `InvalidMail`."""
        try:
            return {name: evaluate(source, {"params": params}) for name, source in self._sources.items()}
        except ExpressionError as error:
            raise InvalidMail(f"The mail could not be made from these params: {error}.") from None

    def draft(self, params: dict[str, Any]) -> Draft:
        """Raises `InvalidMail`."""
        return draft_of(self.fields(params), self.attachment_origins)

    @property
    def takes_files(self) -> bool:
        return "attachments" in self._sources

    @property
    def file_params(self) -> list[FilePath]:
        match field_path(self._sources.get("attachments", "@")):
            case ["params", str(name)]:
                schema = self.input_schema
                shape = SchemaView(schema).shape(schema).field(name)
                each = shape.item(shape.prefix) if list in shape.types else shape
                return [(name, "file"), (name, "base64")] if dict in each.types else [(name,)]
        return []

    def file_references(self, params: dict[str, Any]) -> list[str]:
        if not references_in(self.fields(params)["attachments"]):
            return []
        attached = self.draft(params).attachments
        return list(dict.fromkeys(each.reference for each in attached if each.reference))

    def check_with(self, check: ActionCheck) -> None:
        check.mapping(("message",), self.message.model_dump(by_alias=True))

    def default_use(self, param: str) -> DefaultUse:
        return "gateway"

    def unsendable(self, params: dict[str, Any]) -> list[str]:
        try:
            self.draft(params)
        except InvalidMail as problem:
            return [str(problem)]
        return []


class SmtpManifest(NetworkManifest):
    kind: Literal["smtp"]
    host: Annotated[str, AfterValidator(_host)]
    port: int | None = Field(None, ge=1, le=65535)
    tls: Literal["starttls", "implicit", "none"] | None = None
    auth: MailLogin | None = None
    sender: Annotated[str, AfterValidator(_sender)] = Field(alias="from")
    actions: Sequence[SmtpAction] = Field(min_length=1)

    @model_validator(mode="after")
    def _certificates_need_tls(self) -> Self:
        if self.tls == "none" and (self.egress.ca or self.egress.client_certificate):
            raise ValueError("`tls: none` uses no certificates; remove it, or remove them from `egress`")
        if self.tls == "none" and self.auth and self.auth.type == "oauth2":
            raise ValueError("an OAuth token is sent only over TLS; remove `tls: none`")
        return self

    def endpoints(self) -> list[Endpoint]:
        """The mail server, and then the places from which attachments are fetched."""
        tls = self.tls or ("implicit" if self.port == 465 else "starttls")
        port = self.port or {"starttls": 587, "implicit": 465, "none": 25}[tls]
        origins = dict.fromkeys(origin for action in self.actions for origin in action.attachment_origins)
        return [
            Endpoint("smtp", self.host, port, tls == "implicit"),
            *(Endpoint.of(URL(origin)) for origin in origins),
        ]

    def egress_to(self, endpoint: Endpoint) -> Egress:
        """Pinned addresses, backups and certificates are the mail server's, and no use for attachments."""
        return self.egress if endpoint == self.endpoints()[0] else Egress()

    def kept_credentials(self) -> list[str]:
        """A token may be a user's own: a connection serves only the token with which it logged in."""
        by_token = self.auth and self.auth.type == "oauth2"
        return super().credential_names() if by_token else self.credential_names()

    def credential_names(self) -> list[str]:
        return super().credential_names() + ([self.auth.credential] if self.auth else [])
