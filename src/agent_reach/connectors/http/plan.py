"""An action's `request`, compiled once, which turns params into a path, a query, headers and a body."""

import base64
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, quote, unquote

from agent_reach.connectors.base import Files
from agent_reach.connectors.http.bodies import FormField, Multipart, Streamed, type_of
from agent_reach.connectors.http.file_params import NamedFiles
from agent_reach.connectors.http.request import PLACEHOLDER, Content, FormPart, HttpRequest, StyledValue
from agent_reach.connectors.http.styles import (
    CONTROL,
    Pairs,
    PathStyle,
    escaped,
    items_of,
    joined,
    pairs_of,
    text_of,
    with_reserved,
)
from agent_reach.files.file import StoredFile
from agent_reach.manifest.expressions import (
    ExpressionError,
    OverBudgetError,
    evaluate,
    field_path,
    fields_below,
)
from agent_reach.protocol import jsonio
from agent_reach.protocol.files import bare_id_fault, is_reference

if TYPE_CHECKING:
    from agent_reach.connectors.http.xml_body import XmlBody

Params = dict[str, Any]
Getter = Callable[[Params], Any]

# Differs from null, which a JSON body keeps because it often means "clear this field".
_ABSENT: Any = object()
# Proxies such as nginx decode %2F before they resolve dots, so `../x` is no safer than `..`.
# A request that holds one param more often is measured first, as it could be far larger than the params.
_FEW_COPIES = 8
_DOTS = re.compile(r"(?:\A|[/\\])\.\.?(?:\Z|[/\\])")
_COOKIE_TEXT = re.compile(r"[!#-:<-\[\]-~]*").fullmatch
_URL_MARKS = "/?:@!$&'()*+,;=%"


class Unsendable(ValueError):
    """The message is a sentence for a model, and holds no value."""


class Plan:
    def __init__(self, request: HttpRequest, declared: Collection[str]) -> None:
        """`declared` are the params that the schema lists or `bind` adds."""
        self.method = request.method
        route, _, fixed_query = request.path.partition("?")
        start, *pieces = PLACEHOLDER.split(route)
        self._start = quote(start, _URL_MARKS)
        self._segments: list[tuple[str, PathStyle | None, str]] = []
        for name, after in zip(pieces[::2], pieces[1::2], strict=True):
            # No style: it has several segments.
            several = name.endswith("+") and name not in declared
            style = None if several else request.path_styles.get(name, "comma")
            self._segments.append((name[:-1] if several else name, style, quote(after, _URL_MARKS)))
        self.placeholders = [name for name, _, _ in self._segments]
        self._fixed_query = [quote(fixed_query, _URL_MARKS)] if fixed_query else []
        self._headers = [(name, value, _getter(value.source)) for name, value in request.headers.items()]
        self._cookies = _Fields(request.cookies, (), declared) if request.cookies else None
        self._whole_query = request.querystring and (request.querystring, _getter(request.querystring.source))

        reads = [fields_below(source, "params") for source in request.expressions()]
        self.mapped = {*self.placeholders, *request.omit}.union(*filter(None, reads))
        # An expression that takes all the params leaves none over.
        self._leaves_rest = None not in reads
        self._rest_in_query = request.method in ("GET", "HEAD", "DELETE")
        left_over = set(declared) - self.mapped if self._leaves_rest else set()

        fixed_names = [name for name, _ in parse_qsl(fixed_query, keep_blank_values=True)]
        self._query = _Fields(request.query, fixed_names, declared)
        fields = request.form if request.multipart is None else request.multipart
        self._form = None if fields is None else _Fields(fields, (), declared)
        self._multipart = request.multipart is not None
        self._raw = request.raw and (request.raw, _getter(request.raw.source))
        self._states_type = request.content_type is not None
        self._xml = _xml_body(request)
        template = self._xml.content if self._xml else request.json_body
        self._json = None if template is None else _template(template)
        self._json_names = set(template) if isinstance(template, dict) else set()
        self._json_takes_rest = isinstance(template, dict)
        self._always_json = bool(left_over) and not self._rest_in_query
        self._optional_body = request.optional_body
        self._content_type = request.content_type or _default_type(request)

        # Params that no mapping reads and that have no default place either.
        if self._rest_in_query:
            self.stranded = left_over if self._whole_query else left_over & self._query.names
        elif self._raw or not isinstance(template, dict | None):
            self.stranded = left_over
        elif self._xml:
            self.stranded = {name for name in left_over if not self._xml.takes(name)}
        else:
            self.stranded = left_over & (self._form.names if self._form else self._json_names)

        self._checks: list[Callable[[Params], object]] = [self.path] if self._segments else []
        if self._headers or self._cookies:
            self._checks.append(self.headers)
        computed = any(field_path(source) is None for source in request.expressions())
        sources = list(request.expressions())
        if max(Counter(str(field_path(each) or each) for each in sources).values(), default=0) > _FEW_COPIES:
            self._checks.insert(0, lambda params: [_computed(source, params) for source in sources])
        if computed or self._query.spreads:
            self._checks.append(self.query)
        if computed or self._raw or self._xml or self._multipart or (self._form and self._form.spreads):
            self._checks.append(lambda params: self.body(params, NamedFiles()))

    def problems(self, params: Params) -> list[str]:
        """Tries only the parts that can fail, so most actions pay for little more than their path."""
        found = []
        for check in self._checks:
            try:
                check(params)
            except Unsendable as problem:
                found.append(str(problem))
                if isinstance(problem.__context__, OverBudgetError):
                    break
        return found

    def path(self, params: Params) -> str:
        path = self._start
        for name, style, after in self._segments:
            value = params.get(name)
            if style == "comma" and isinstance(value, str) and value and "." not in value:
                path += escaped(value) + after
                continue
            items = [value] if isinstance(value, str) else items_of(value)
            if not any(items):
                raise Unsendable(f"`{name}` is part of the URL's path, so it cannot be missing or empty.")
            text = joined(name, value, style, escape=True) if style else quote("/".join(items))
            if any("." in item and _DOTS.search(item) for item in (*items, unquote(text))):
                raise Unsendable(
                    f"`{name}` is part of the URL's path, so it cannot be or step through . or .."
                )
            if not style and "//" in f"/{text}":
                raise Unsendable(f"`{name}` is part of the URL's path, so it cannot start with / or hold //.")
            path += text + after
        return path

    def query(self, params: Params) -> str:
        if self._whole_query:
            whole, get = self._whole_query
            if (value := _present(get(params))) is None:
                return ""
            return escaped(jsonio.text(value) if whole.style == "json" else text_of(value))
        rest = self._rest(params) if self._rest_in_query else {}
        if not (rest or self._query.names):
            return ""
        pairs = self._query.pairs(params, rest, escape=True)
        return "&".join(self._fixed_query + [f"{escaped(k)}={v}" for k, v in pairs])

    def headers(self, params: Params) -> Pairs:
        headers = []
        for name, spec, get in self._headers:
            if (value := get(params)) is not None and value is not _ABSENT:
                text = joined(name, value, spec.style, escape=False)
                headers.append((name, _one_line(text, _named(spec.source))))
        if self._cookies and (cookies := self._cookies.cookies(params)):
            headers.append(("Cookie", cookies))
        return headers

    def body(self, params: Params, files: Files) -> tuple[bytes | Streamed | Multipart | None, str | None]:
        """The body, and its content type unless the body brings its own."""
        if self._raw:
            if (value := _present(self._raw[1](params))) is None:
                return None, None
            if self._raw[0].lines:
                start = b"\x1e" if "json-seq" in self._content_type else b""
                lines = (start + jsonio.dumps(item) + b"\n" for item in _listed(value))
                return b"".join(lines), self._content_type
            if isinstance(content := _content(value, self._raw[0], files), bytes):
                return content, self._content_type
            own_type = None if self._states_type else type_of(content)
            return Streamed([content], files), own_type or self._content_type
        rest = {} if self._rest_in_query else self._rest(params)
        if self._form and self._optional_body and not (rest or self._form.is_filled(params)):
            return None, None
        if self._form and self._multipart:
            return self._form.multipart(params, rest, files), None
        if self._form:
            pairs = self._form.pairs(params, rest, escape=True)
            return "&".join(f"{escaped(k)}={v}" for k, v in pairs).encode(), self._content_type
        if self._xml:
            rest = {name: value for name, value in rest.items() if self._xml.takes(name)}
        if self._json is None:
            value = rest if rest or self._always_json else _ABSENT
        else:
            value = self._json(params)
            if self._json_takes_rest:
                value.update((k, v) for k, v in rest.items() if k not in self._json_names)
        if self._optional_body and value == {}:
            return None, None
        if self._xml:
            try:
                return self._xml.write(_present(value)), self._content_type
            except ValueError as error:
                raise Unsendable(f"The request cannot be built: {error}.") from None
        return (None, None) if value is _ABSENT else (jsonio.dumps(value), self._content_type)

    def _rest(self, params: Params) -> Params:
        return {k: v for k, v in params.items() if k not in self.mapped} if self._leaves_rest else {}


class _Fields:
    """A query or a form. A name that the manifest fills can never be filled, or doubled, by a caller."""

    def __init__(
        self, mapping: Mapping[str, StyledValue], fixed: Collection[str], declared: Collection[str]
    ) -> None:
        self.names = {*mapping, *fixed}
        self.spreads = any(value.style == "spread" for value in mapping.values())
        self._taken = {*fixed, *declared, *(name for name in mapping if mapping[name].style != "spread")}
        self._values = []
        self._parts = []
        for name, value in mapping.items():
            if isinstance(value, FormPart) and (value.filename or value.content_type or value.base64):
                self._parts.append((name, value, _getter(value.source), _getter(value.filename or "`null`")))
            else:
                self._values.append((name, value, _getter(value.source)))

    def is_filled(self, params: Params) -> bool:
        getters = [get for _, _, get in self._values] + [get for _, _, get, _ in self._parts]
        return any(_present(get(params)) is not None for get in getters)

    def pairs(self, params: Params, rest: Params, *, escape: bool) -> Pairs:
        pairs = []
        for name, spec, get in self._values:
            if (value := get(params)) is _ABSENT:
                continue
            own = self._pairs_of(name, spec, value, escape)
            pairs += [(key, with_reserved(text)) for key, text in own] if spec.reserved and escape else own
        for name, value in rest.items():
            if name not in self.names:
                pairs += pairs_of(name, value, "repeat", escape=escape)
        return pairs

    def cookies(self, params: Params) -> str:
        cookies = []
        for name, spec, get in self._values:
            for key, text in self._pairs_of(name, spec, _present(get(params)), not spec.reserved):
                if not _COOKIE_TEXT(text):
                    raise Unsendable(
                        f"{_named(spec.source)} is sent as a cookie, so it can hold only ASCII, "
                        "and no space, quote, semicolon or backslash."
                    )
                cookies.append(f"{quote(key, '!#$&*+^`|:[]')}={text}")
        return "; ".join(cookies)

    def _pairs_of(self, name: str, spec: StyledValue, value: Any, escape: bool) -> Pairs:
        if spec.style == "spread" and isinstance(value, dict) and (clash := self._taken & value.keys()):
            raise Unsendable(f"{_named(spec.source)} cannot have a key named `{min(clash)}`.")
        return pairs_of(name, value, spec.style, escape=escape)

    def multipart(self, params: Params, rest: Params, files: Files) -> Multipart:
        fields = [
            FormField(_one_line(name, "The name of a field"), text.encode())
            for name, text in self.pairs(params, rest, escape=False)
        ]
        for name, part, get, get_filename in self._parts:
            values, filenames = _present(get(params)), _present(get_filename(params))
            if not (part.filename or part.base64):
                if values is not None:
                    fields.append(FormField(name, text_of(values).encode(), part.content_type))
                continue
            for index, value in enumerate(_listed(values)):
                content = _content(value, part, files)
                given = _listed(filenames)[index : index + 1] if isinstance(filenames, list) else [filenames]
                filename = _one_line("".join(items_of(given)), "A file's name")
                own_name = name if isinstance(content, bytes) else content.name
                fields.append(FormField(name, content, part.content_type, filename or own_name))
        return Multipart(fields)


def _xml_body(request: HttpRequest) -> "XmlBody | None":
    if request.xml is None:
        return None
    from agent_reach.connectors.http.xml_body import XmlBody

    return XmlBody(request.xml, request.content_type)


def _default_type(request: HttpRequest) -> str:
    if request.xml:
        return "application/xml; charset=utf-8"
    if request.raw and request.raw.lines:
        return "application/jsonl"
    if request.raw:
        return "application/octet-stream" if request.raw.base64 else "text/plain; charset=utf-8"
    return "application/json" if request.form is None else "application/x-www-form-urlencoded"


def _present(value: Any) -> Any:
    return None if value is _ABSENT else value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _named(source: str) -> str:
    return f"`{source.removeprefix('params.')}`"


def _one_line(text: str, what: str) -> str:
    if CONTROL.search(text):
        raise Unsendable(f"{what} is sent in a header, so it cannot hold a line break or control character.")
    return text


def _content(value: Any, content: Content, files: Files) -> bytes | StoredFile:
    if is_reference(value):
        if content.base64:
            return files.given(value)
        raise Unsendable(f"{_named(content.source)} takes the text itself, not a file's reference.")
    if not content.base64:
        return text_of(value).encode()
    text = "".join(text_of(value).split())
    if fault := bare_id_fault(text):
        raise Unsendable(f"{_named(content.source)} {fault}")
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise Unsendable(
            f"{_named(content.source)} must be a file's reference (reach://files/…), "
            "or the content in standard base64."
        ) from None


def _getter(source: str) -> Getter:
    path = field_path(source)
    steps = path[1:] if path else []

    def follow(value: Any) -> Any:
        for step in steps:
            value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
        return value

    return follow if path else partial(_computed, source)


def _computed(source: str, params: Params) -> Any:
    try:
        value = evaluate(source, {"params": params})
    except ExpressionError as error:
        raise Unsendable(f"The request cannot be built: {error}.") from None
    return _ABSENT if value is None else value


def _template(template: Any, *, nested: bool = False) -> Getter:
    if isinstance(template, str):
        return _getter(template)
    if isinstance(template, list):
        items = [_template(item, nested=True) for item in template]
        return lambda params: [value for get in items if (value := get(params)) is not _ABSENT]
    if not isinstance(template, dict):
        return lambda _: template
    fields = [(name, _template(child, nested=True)) for name, child in template.items()]

    def build(params: Params) -> Any:
        built = {name: value for name, get in fields if (value := get(params)) is not _ABSENT}
        # `address: {}` could wipe an address that the caller never mentioned.
        return _ABSENT if nested and fields and not built else built

    return build
