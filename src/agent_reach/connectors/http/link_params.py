"""Reads the address of a next page or of a job back into an action's params: the reverse of `Plan`.

Of a page's, only what differs from the request that was sent is read, so whatever is fixed, bound or computed
may stay so. The address itself is never fetched.
"""

import re
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, unquote_plus, urljoin, urlsplit

from yarl import URL

from agent_reach.connectors.http.auth import places_in
from agent_reach.connectors.http.request import PLACEHOLDER, HttpRequest
from agent_reach.connectors.http.styles import SEPARATORS, Style
from agent_reach.manifest.expressions import field_path, fields_below
from agent_reach.manifest.pages import NoNextPage, is_page_size, merged
from agent_reach.protocol import jsonio
from agent_reach.schema.secret_names import is_secret_name
from agent_reach.schema.view import Shape

if TYPE_CHECKING:
    from agent_reach.connectors.http.manifest import HttpAction, HttpManifest

Params = dict[str, Any]
# By decoded name, each value as it is written.
Query = dict[str, list[str]]

_BRACKETED = re.compile(r"([^\[\]]+)((?:\[[^\[\]]*\]){1,8})")
_QUOTABLE = re.compile(r"[A-Za-z_$][\w$.\[\]-]{0,39}", re.ASCII)
_MAX_PAIRS = 500
_WRITE_A_RULE = "write `response.next`"


class _Place(NamedTuple):
    """Where a name of the query comes from."""

    # A param, and the fields below it.
    path: tuple[str, ...]
    style: Style = "repeat"
    # By an expression, which may or may not pass a value on as it is.
    computed: bool = False


class LinkReader:
    def __init__(
        self,
        manifest: "HttpManifest",
        action: "HttpAction",
        shape: Shape,
        holds_secret: Callable[[str], bool],
    ) -> None:
        self._base, self._action, self._shape = URL(manifest.base_url), action, shape
        self._holds_secret = holds_secret
        auth = manifest.auth_entries()
        self._of_auth = places_in("query", auth) | places_in("field", auth)

    def changes(self, link: str, params: Params) -> Params:
        """The params that the link changes, mostly as text. Raises `NoNextPage`."""
        plan, base = self._action.plan, self._base
        path = base.raw_path.rstrip("/") + own if (own := plan.path(params)) else base.raw_path
        query = plan.query(params)
        try:
            # Surrogates stand for bytes that are not UTF-8.
            link.encode()
            target = urlsplit(urljoin(f"{base.origin()}{path}?{query}", link))
            if _origin(URL(f"{target.scheme}://{target.netloc}")) != _origin(base):
                raise NoNextPage(
                    "its link leads to another origin",
                    f"make `base_url` the address that the system calls its own, or {_WRITE_A_RULE}",
                )
            in_path = self._in_path(_segments(target.path), _segments(path))
            changes = merged(in_path, self._in_query(_query(target.query), _query(query), params))
        except ValueError:
            raise NoNextPage("its link cannot be read", _WRITE_A_RULE) from None
        if all(map(is_page_size, changes)):
            raise NoNextPage("its link changes no param that chooses a page", _WRITE_A_RULE)
        return changes

    def _in_path(self, linked: list[str], sent: list[str]) -> Params:
        if linked == sent:
            return {}
        route = self._action.request.path.partition("?")[0]
        template = _segments(self._base.raw_path) + _segments(route)
        if len(template) == len(linked) == len(sent):
            found = [
                _filled(*each) for each in zip(template, linked, sent, strict=True) if each[1] != each[2]
            ]
            if None not in found:
                texts = {name: text for each in found for name, text in (each or {}).items()}
                return {
                    name: _value([text], "comma", self._shape.field(name)) for name, text in texts.items()
                }
        # Another name for the same list, as /repositories/7/issues is for /repos/a/b/issues.
        if linked[-1:] == sent[-1:]:
            return {}
        raise NoNextPage("its link has another path than the action", _WRITE_A_RULE)

    def _in_query(self, linked: Query, sent: Query, params: Params) -> Params:
        changes: Params = {}
        for name, values in linked.items():
            texts = _decoded(values)
            if name in self._of_auth or texts == _decoded(sent.get(name, [""])):
                continue
            declared = name in self._action.request.query or name in self._shape.names
            if not declared and (is_secret_name(name) or any(map(self._holds_secret, texts))):
                continue
            if (place := self._place(name)) is None:
                # Servers spell out their own page size, and repeat what the path says.
                repeats = name in self._action.plan.placeholders and texts == [str(params.get(name))]
                if name not in sent and (repeats or is_page_size(name)):
                    continue
                raise self._not_a_param(name)
            change = self._change(place, values)
            if place.computed and _decoded(self._sent(merged(params, change)).get(name, [])) != texts:
                raise self._not_a_param(name)
            changes = merged(changes, change)
        return {name: self._with_lists(value, self._shape.field(name)) for name, value in changes.items()}

    def _sent(self, params: Params) -> Query:
        return _query(self._action.plan.query(params))

    def _place(self, name: str) -> _Place | None:
        if place := self._named(name, declared=True):
            return place
        if (parts := _BRACKETED.fullmatch(name)) and (root := self._named(parts[1], declared=True)):
            keys = parts[2].removesuffix("[]")
            return _Place((*root.path, *(keys[1:-1].split("][") if keys else ())), computed=root.computed)
        spread = [each for each in self._action.request.query.values() if each.style == "spread"]
        for path in filter(None, (field_path(each.source) for each in spread)):
            if self._shape_at(tuple(path[1:])).declares(name):
                return _Place((*path[1:], name))
        return self._named(name, declared=False)

    def _named(self, name: str, *, declared: bool) -> _Place | None:
        request, shape = self._action.request, self._shape
        if mapped := request.query.get(name):
            if (path := field_path(mapped.source)) and len(path) > 1:
                return _Place(tuple(path[1:]), mapped.style)
            read = fields_below(mapped.source, "params") or ()
            return _Place(tuple(read), mapped.style, computed=True) if len(read) == 1 else None
        is_open = shape.invites_others or not shape.lists_properties
        # Whether such a param goes to the query is the plan's to say.
        if (shape.declares(name) if declared else is_open) and "%00" in self._sent({name: "\0"}).get(
            name, ()
        ):
            return _Place((name,))
        return None

    def _change(self, place: _Place, values: list[str]) -> Params:
        value = _value(values, place.style, self._shape_at(place.path))
        for key in reversed(place.path[1:]):
            value = {key: value}
        return {place.path[0]: value}

    def _shape_at(self, path: tuple[str, ...]) -> Shape:
        shape = self._shape
        for key in path:
            shape = shape.item(0) if key.isdecimal() and _is_list(shape) else shape.field(key)
        return shape

    def _with_lists(self, value: Any, shape: Shape) -> Any:
        """`a[0]=x&a[1]=y` has been read as an object."""
        if not isinstance(value, dict):
            return value
        if _is_list(shape) and all(key.isdecimal() for key in value):
            return [self._with_lists(value[key], shape.item(0)) for key in sorted(value, key=int)]
        return {key: self._with_lists(child, shape.field(key)) for key, child in value.items()}

    def _not_a_param(self, name: str) -> NoNextPage:
        quotable = _QUOTABLE.fullmatch(name) and not self._holds_secret(name)
        return NoNextPage(
            f"its link sets {f'`{name}`' if quotable else 'a name'} in the query, which no param does",
            f"add a param for it to `input_schema`, or {_WRITE_A_RULE}",
        )


def params_at(request: HttpRequest, declared: Collection[str], address: str) -> dict[str, str] | None:
    """Of a job's address. None unless its path ends as the action's does.

    Its origin is ignored, so it leads no request away.
    """
    try:
        url, template = urlsplit(address), _segments(request.path.partition("?")[0])
        segments, query = _segments(url.path), _query(url.query)
        texts = {key: _decoded(values)[-1] for key, values in query.items()}
    except ValueError:
        return None
    if len(segments) < len(template):
        return None
    read = {name for source in request.expressions() for name in fields_below(source, "params") or ()}
    by_key = {name: name for name in declared if name not in read}
    for key, value in request.query.items():
        if (path := field_path(value.source)) and len(path) == 2:
            by_key[key] = path[1]
    params = {by_key[key]: text for key, text in texts.items() if text and key in by_key}
    for each in zip(reversed(template), reversed(segments), strict=False):
        if (found := _placeholders(*each)) is None:
            return None
        params |= found
    return {name: value for name, value in params.items() if name in declared}


def _origin(url: URL) -> tuple[str, str, int | None]:
    return url.scheme, (url.raw_host or "").rstrip("."), url.port


def _segments(path: str) -> list[str]:
    return [unquote(each, errors="strict") for each in path.split("/") if each]


def _placeholders(template: str, segment: str) -> dict[str, str] | None:
    """None if the segment does not fit."""
    pieces = PLACEHOLDER.split(template)
    # With more, there would be many ways to split a long segment.
    if len(segment) > (2048 if len(pieces) <= 3 else 1024 if len(pieces) <= 5 else 64) or len(pieces) > 9:
        return None
    found = re.fullmatch("(.+?)".join(map(re.escape, pieces[::2])), segment)
    names = (name.removesuffix("+") for name in pieces[1::2])
    return dict(zip(names, found.groups(), strict=True)) if found else None


def _filled(template: str, linked: str, sent: str) -> dict[str, str] | None:
    """The placeholders of one segment that differ. None if the link does not fit it."""
    new, old = _placeholders(template, linked), _placeholders(template, sent)
    if new is None or old is None:
        return None
    # Encoded again, as `_value` decodes.
    return {
        name: now.replace("%", "%25").replace("+", "%2B") for name, now in new.items() if now != old[name]
    }


def _query(text: str) -> Query:
    query: Query = {}
    if len(pairs := text.split("&")) > _MAX_PAIRS:
        raise ValueError
    for name, _, value in (pair.partition("=") for pair in pairs if pair):
        query.setdefault(unquote_plus(name, errors="strict"), []).append(value)
    return query


def _decoded(values: list[str]) -> list[str]:
    return [unquote_plus(each, errors="strict") for each in values]


def _is_list(shape: Shape) -> bool:
    return list in shape.types and str not in shape.types


def _value(values: list[str], style: Style, shape: Shape) -> Any:
    texts = _decoded(values)
    if style == "json":
        return jsonio.loads(texts[-1])
    is_object = dict in shape.types and str not in shape.types
    if (separator := SEPARATORS.get(style)) and len(texts) == 1 and (is_object or _is_list(shape)):
        # Beside bare commas, an encoded one is inside an item.
        bare = separator == "," and "," in values[0]
        items = _decoded(values[0].split(",")) if bare else texts[0].split(separator)
        return dict(zip(items[::2], items[1::2], strict=True)) if is_object else items
    if _is_list(shape) or (list in shape.types and len(texts) > 1):
        return texts
    # Some servers append the new value to the query that they got.
    return texts[-1]
