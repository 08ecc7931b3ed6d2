"""What a manifest of kind `http` adds to the common keys."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from agent_reach.connectors.base import Files
from agent_reach.connectors.http.bodies import Multipart, Streamed
from agent_reach.connectors.http.file_params import Gaps, NamedFiles, decoded_params, spliced_params
from agent_reach.connectors.http.plan import Plan, Unsendable
from agent_reach.connectors.http.request import HeaderName, HttpRequest
from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.tolerant import Encoding
from agent_reach.manifest.checking import ActionCheck
from agent_reach.manifest.expressions import fields_below
from agent_reach.manifest.models import ActionSpec, Deferred, Effect
from agent_reach.manifest.names import hint
from agent_reach.protocol.file_paths import FilePath
from agent_reach.protocol.files import references_in
from agent_reach.schema.compiling import declared_properties
from agent_reach.schema.params import DefaultUse
from agent_reach.schema.view import Shape

if TYPE_CHECKING:
    from agent_reach.connectors.http.xml_answers import XmlReader


def _sendable(schema: dict[str, Any], bind: dict[str, str], deferred: Deferred | None) -> set[str]:
    return {*declared_properties(schema), *bind, *(deferred.sent(None) if deferred else [])}


class HttpAction(ActionSpec):
    refusal_details = {"status": "number"}
    answers_in_bytes = True
    head_rules = ("success_when", "unknown_when", "header", "status")

    encoding: Encoding | None = None
    request: HttpRequest
    idempotency_header: HeaderName | None = None

    @field_validator("request")
    @classmethod
    def _fits_the_params(cls, request: HttpRequest, info: ValidationInfo) -> HttpRequest:
        if "input_schema" not in info.data or "bind" not in info.data:
            return request
        schema, bind = info.data["input_schema"], info.data["bind"]
        declared = _sendable(schema, bind, info.data.get("deferred"))
        plan = Plan(request, declared)
        if unknown := plan.mapped - declared:
            name = min(unknown)
            use = f"the path's {{{name}}}" if name in plan.placeholders else name
            known = hint(name, sorted(declared))
            raise ValueError(f"{use} is not a param{known}; add it to input_schema's properties or to bind")
        feeds_bind = (fields_below(source, "params") or () for source in bind.values())
        if stranded := plan.stranded.difference(*feeds_bind):
            name = min(stranded)
            raise ValueError(f"the param {name} would never be sent; map it, or list it under `omit`")
        return request

    @cached_property
    def plan(self) -> Plan:
        return Plan(self.request, _sendable(self.input_schema, self.bind, self.deferred))

    @cached_property
    def xml_reader(self) -> "XmlReader":
        from agent_reach.connectors.http.xml_answers import XmlReader

        return XmlReader(self)

    @cached_property
    def gives_file(self) -> bool:
        # Every call asks.
        return super().gives_file

    @property
    def takes_files(self) -> bool:
        return bool(self.request.encoded_sources() or self._spliced)

    @cached_property
    def _spliced(self) -> list[FilePath]:
        return spliced_params(self.request, self.input_schema)

    @property
    def file_params(self) -> list[FilePath]:
        return decoded_params(self.request) + self._spliced

    def body(
        self, params: dict[str, Any], files: Files
    ) -> tuple[bytes | Streamed | Multipart | None, str | None]:
        """As `Plan.body`, with the base64 of each file that a field of JSON or XML names."""
        if not (self._spliced and (gaps := Gaps(params, self._spliced)).references):
            return self.plan.body(params, files)
        body, content_type = self.plan.body(gaps.params, files)
        if not isinstance(body, bytes) or (filled := gaps.filled(body, files)) is None:
            raise Unsendable("This request cannot take a file's reference. Give the content in base64.")
        return filled, content_type

    def file_references(self, params: dict[str, Any]) -> list[str]:
        if not references_in(params):
            return []
        named = NamedFiles()
        # A repeated key's params, or a schedule's, need not make a request.
        with suppress(Unsendable):
            self.body(params, named)
        return list(named.references)

    @property
    def keyed(self) -> bool:
        return self.idempotency_header is not None

    def implied_effect(self) -> Effect:
        # The header comes first: an author who sets it on a GET is saying that this GET changes something.
        if self.idempotency_header:
            return "idempotent"
        return "read" if self.request.method in ("GET", "HEAD", "QUERY") else "write"

    def address(self, params: dict[str, Any]) -> str | None:
        return self.plan.path(params)

    def params_at(self, address: str) -> dict[str, Any] | None:
        from agent_reach.connectors.http.link_params import params_at

        return params_at(self.request, declared_properties(self.input_schema), address)

    def replaced_address(self, params: dict[str, Any]) -> str | None:
        names_one = self.request.path.rstrip("/").endswith("}")
        return (
            self.address(params) if names_one and self.request.method in ("PUT", "PATCH", "DELETE") else None
        )

    def check_with(self, check: ActionCheck) -> None:
        request = self.request
        for key in ("query", "headers", "cookies", "form", "multipart"):
            for name, value in (getattr(request, key) or {}).items():
                check.mapping(("request", key, name), value.source)
                check.mapping(("request", key, name, "filename"), getattr(value, "filename", None))
        bodies = {"json": request.json_body, "xml": request.xml, "raw": request.raw and request.raw.source}
        check.mapping(("request",), bodies)
        check.mapping(("request", "querystring"), request.querystring and request.querystring.source)

    def default_use(self, param: str) -> DefaultUse:
        if param in self.plan.placeholders:
            return "gateway"
        options = self.request.outside_body()
        in_body = not any(param in (fields_below(each.source, "params") or ()) for each in options)
        return "nobody" if self.request.method == "PATCH" and in_body else "system"

    def unsendable(self, params: dict[str, Any]) -> list[str]:
        problems = self.plan.problems(params)
        if self._spliced and not problems and references_in(params):
            try:
                self.body(params, NamedFiles())
            except Unsendable as problem:
                return [str(problem)]
        return problems


class HttpManifest(HttpService):
    kind: Literal["http"]
    encoding: Encoding | None = None
    actions: Sequence[HttpAction] = Field(min_length=1)

    def read_link(
        self,
        action: ActionSpec,
        shape: Shape,
        link: str,
        params: dict[str, Any],
        holds_secret: Callable[[str], bool],
    ) -> dict[str, Any]:
        from agent_reach.connectors.http.link_params import LinkReader

        assert isinstance(action, HttpAction)
        return LinkReader(self, action, shape, holds_secret).changes(link, params)
