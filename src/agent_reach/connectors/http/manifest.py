"""What a manifest of kind `http` adds to the common keys."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from agent_reach.connectors.base import Files
from agent_reach.connectors.http.auth import ApiKey
from agent_reach.connectors.http.bodies import Multipart, Streamed
from agent_reach.connectors.http.file_params import Gaps, NamedFiles, decoded_params, spliced_params
from agent_reach.connectors.http.plan import Plan, Unsendable
from agent_reach.connectors.http.request import HeaderName, HttpRequest
from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.tolerant import Encoding
from agent_reach.manifest.checking import ActionCheck, Path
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

# Few systems promise to remember a key for longer.
_KEY_WINDOW = 86400.0
# In place of the task's id, where a request is only tried.
_ANY_KEY = "0" * 32


def _sendable(
    schema: dict[str, Any], bind: dict[str, str], deferred: Deferred | None, key: str | None = None
) -> set[str]:
    added = [*(deferred.sent(None) if deferred else []), *([key] if key else [])]
    return {*declared_properties(schema), *bind, *added}


class HttpAction(ActionSpec):
    refusal_details = {"status": "number"}
    answers_in_bytes = True
    head_rules = ("success_when", "header", "status")

    encoding: Encoding | None = None
    # Before `request`, whose check reads it.
    idempotency_param: str | None = Field(None, min_length=1)
    request: HttpRequest
    idempotency_header: HeaderName | None = None

    @field_validator("request")
    @classmethod
    def _fits_the_params(cls, request: HttpRequest, info: ValidationInfo) -> HttpRequest:
        if "input_schema" not in info.data or "bind" not in info.data:
            return request
        schema, bind = info.data["input_schema"], info.data["bind"]
        deferred, key = info.data.get("deferred"), info.data.get("idempotency_param")
        if key in {*_sendable(schema, bind, deferred), *request.omit}:
            raise ValueError(f"the gateway fills {key}; take it out of input_schema, `bind` and `omit`")
        declared = _sendable(schema, bind, deferred, key)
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
        return Plan(
            self.request, _sendable(self.input_schema, self.bind, self.deferred, self.idempotency_param)
        )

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
            self.body(self.with_key(params), named)
        return list(named.references)

    @property
    def keyed(self) -> bool:
        return bool(self.idempotency_header or self.idempotency_param)

    @property
    def repeatable_for(self) -> float | None:
        return self.idempotency_window or (_KEY_WINDOW if self.keyed else None)

    @property
    def added_params(self) -> list[str]:
        return super().added_params + ([self.idempotency_param] if self.idempotency_param else [])

    def with_key(self, params: dict[str, Any], key: str | None = _ANY_KEY) -> dict[str, Any]:
        """Whatever a caller gave under that name is replaced."""
        return params | {self.idempotency_param: key} if self.idempotency_param else params

    def implied_effect(self) -> Effect:
        # The key comes first: an author who sets it on a GET is saying that this GET changes something.
        if self.keyed:
            return "idempotent"
        return "read" if self.request.method in ("GET", "HEAD", "QUERY") else "write"

    def address(self, params: dict[str, Any]) -> str | None:
        return self.plan.path(self.with_key(params))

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
        params = self.with_key(params)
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

    def mistakes(self) -> Iterator[tuple[Path, str]]:
        yield from super().mistakes()
        field = next(
            (use.field for use in self.auth_entries() if isinstance(use, ApiKey) and use.field), None
        )
        for index, action in enumerate(self.actions if field else ()):
            request = action.request
            written = any(each is not None for each in (request.json_body, request.form, request.xml))
            has_fields = request.method in ("POST", "PUT", "PATCH") or (written and not request.optional_body)
            if request.multipart is not None or not has_fields:
                cause = (
                    f"`auth` puts its key in the field {field}, and this request has no form, JSON or XML to "
                    "hold it; use `query` or `header` in `auth`, or move the action to a connector that does"
                )
                yield ("actions", index, "request"), cause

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
