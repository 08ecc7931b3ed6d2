"""The `request` part of an action: where each param goes."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from agent_reach.connectors.http.styles import CONTROL, HeaderStyle, PathStyle, Style
from agent_reach.manifest.expressions import check_expression, expression
from agent_reach.manifest.models import Part
from agent_reach.protocol import jsonio

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")
# Those of the HTTP method registry, and the caches' PURGE. TRACE would echo the credential.
Method = Literal[
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY",
    "ACL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL", "LINK", "LOCK", "MERGE", "MKCALENDAR", "MKCOL",
    "MOVE", "PROPFIND", "PROPPATCH", "PURGE", "REBIND", "REPORT", "SEARCH", "UNBIND", "UNLINK", "UNLOCK",
    "UPDATE",
]  # fmt: skip
_TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_FRAMING = {"connection", "content-length", "expect", "transfer-encoding", "upgrade"}


def _header_name(name: str) -> str:
    if not _TOKEN.fullmatch(name):
        raise ValueError("a header's name has only ASCII letters, digits and marks such as `-`")
    if name.lower() in _FRAMING:
        raise ValueError(f"the gateway sets {name} itself; remove it")
    return name


def _not_a_credential(name: str) -> str:
    if name.lower() == "authorization":
        raise ValueError("a secret here would be stored and shown as plain text; use `auth` and a credential")
    return name


def _one_line(text: str) -> str:
    if CONTROL.search(text):
        raise ValueError("must be one line, with no control characters")
    return text


def _shorthand(written: Any) -> Any:
    """`a: params.b` stands for `a: {from: params.b}`, and `a: 5` for that constant."""
    if isinstance(written, int):
        return {"from": f"`{jsonio.text(written)}`"}
    if isinstance(written, float | Decimal | list):
        raise ValueError("write an expression such as params.name, or constant text as \"'1.10'\"")
    return {"from": written} if isinstance(written, str) else written


HeaderName = Annotated[str, AfterValidator(_header_name)]
PlainHeaderName = Annotated[HeaderName, AfterValidator(_not_a_credential)]
HeaderText = Annotated[str, AfterValidator(_one_line)]
_LowerMethod: Any = Literal[tuple(map(str.lower, get_args(Method)))]
Expression = Annotated[str, expression("params")]


class Value(Part):
    source: Expression = Field(alias="from")


class StyledValue(Value):
    style: Style = "repeat"
    reserved: bool = False


class HeaderValue(Value):
    style: HeaderStyle = "comma"


class QueryText(Value):
    style: Literal["text", "json"] = "text"


class Content(Value):
    base64: bool = False


class RawBody(Content):
    lines: bool = False


class FormPart(StyledValue, Content):
    filename: Expression | None = None
    content_type: HeaderText | None = None


ShortHeaderValue = Annotated[HeaderValue, BeforeValidator(_shorthand, str | int | bool | HeaderValue)]
ShortQueryText = Annotated[QueryText, BeforeValidator(_shorthand, str | int | bool | QueryText)]
ShortStyledValue = Annotated[StyledValue, BeforeValidator(_shorthand, str | int | bool | StyledValue)]
ShortRawBody = Annotated[RawBody, BeforeValidator(_shorthand, str | int | bool | RawBody)]
ShortFormPart = Annotated[FormPart, BeforeValidator(_shorthand, str | int | bool | FormPart)]


class HttpRequest(Part):
    method: Method
    path: str
    path_styles: dict[str, PathStyle] = {}
    query: dict[str, ShortStyledValue] = {}
    querystring: ShortQueryText | None = None
    headers: dict[PlainHeaderName, ShortHeaderValue] = {}
    cookies: dict[str, ShortStyledValue] = {}
    json_body: Any = Field(None, alias="json")
    xml: dict[str, Any] | None = None
    form: dict[str, ShortStyledValue] | None = None
    multipart: dict[HeaderText, ShortFormPart] | None = None
    raw: ShortRawBody | None = None
    content_type: HeaderText | None = None
    optional_body: bool = False
    omit: list[str] = []

    @field_validator("method", mode="before", json_schema_input_type=Method | _LowerMethod)
    @classmethod
    def _any_case(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method

    @field_validator("path")
    @classmethod
    def _usable_path(cls, path: str) -> str:
        if path and not path.startswith("/"):
            raise ValueError("a path starts with / and is added to base_url")
        route, _, query = path.partition("?")
        if "{" in query:
            raise ValueError("a placeholder cannot follow `?`; map it under `query`, as in {q: params.q}")
        if re.search(r"[{}#]", PLACEHOLDER.sub("", route) + query) or CONTROL.search(path):
            raise ValueError("a path holds no `#`, no line break, and braces only as in /orders/{id}")
        if not {".", ".."}.isdisjoint(route.split("/")):
            raise ValueError("a path holds no `.` or `..` segment; shorten base_url instead")
        return path

    @field_validator("json_body", "xml")
    @classmethod
    def _usable_template(cls, template: Any) -> Any:
        for source in _strings(template):
            check_expression(source, ["params"])
        return template

    @model_validator(mode="after")
    def _one_body(self) -> Self:
        bodies = (self.json_body, self.xml, self.form, self.multipart, self.raw)
        if sum(body is not None for body in bodies) > 1:
            raise ValueError("a request has one body; keep one of json, xml, form, multipart and raw")
        if self.content_type and self.multipart is not None:
            raise ValueError("a multipart body has its own content type; set content_type on a part")
        if any(name.lower() == "content-type" for name in self.headers):
            raise ValueError("set the body's type with `content_type`, not under `headers`")
        return self

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if strays := self.path_styles.keys() - PLACEHOLDER.findall(self.path):
            raise ValueError(f"path_styles names {min(strays)}, but the path has no {{{min(strays)}}}")
        if self.querystring and (self.query or "?" in self.path):
            raise ValueError("`querystring` is the whole query; remove `query`, and any `?` from the path")
        if self.cookies and "cookie" in map(str.lower, self.headers):
            raise ValueError("keep either `cookies` or a Cookie under `headers`")
        if self.raw and self.raw.lines and self.raw.base64:
            raise ValueError("a raw body is either `lines` or `base64`; keep one")
        return self

    def outside_body(self) -> list[Value]:
        whole = [self.querystring] if self.querystring else []
        return [*self.query.values(), *whole, *self.headers.values(), *self.cookies.values()]

    def encoded_sources(self) -> list[str]:
        """Those of the contents that are given in base64, or as a file's reference."""
        return [each.source for each in (self.raw, *(self.multipart or {}).values()) if each and each.base64]

    def expressions(self) -> Iterator[str]:
        yield from (value.source for value in self.outside_body())
        for values in (self.form or {}, self.multipart or {}):
            yield from (value.source for value in values.values())
        yield from (part.filename for part in (self.multipart or {}).values() if part.filename)
        yield from _strings([self.json_body, self.xml])
        if self.raw:
            yield self.raw.source


def _strings(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for child in template.values() if isinstance(template, dict) else template:
            yield from _strings(child)
