"""A connector has one `base_url`: the server of the most operations, unless the user gives one."""

import re
from collections import Counter
from itertools import islice, takewhile

from agent_reach.connectors.http.service import usable_url
from agent_reach.importers.openapi.document import Document, Json, Operation, Unusable, listed, mapping, prose

VARIABLE = re.compile(r"\$\{[A-Za-z_]\w*\}", re.ASCII)
# Servers in one list, and variables in one server. A `$ref` can repeat them for every operation.
_MOST = 30
_ORIGIN = re.compile(r"(?:[^/]*//[^/]*)?")


def origin_of(url: str) -> str:
    found = _ORIGIN.match(url)
    return found[0] if found else ""


class Servers:
    def __init__(self, document: Document, operations: list[Operation], given: str | None) -> None:
        """Raises `Unusable` if there is no address."""
        self._document, self._given = document, given
        self._filled: dict[str, list[str]] = {}
        # A relative address starts from where the document is served, which its own address suggests.
        self._home = origin_of(document.address) if _is_usable(document.address) else ""
        self._listed = self._urls(document.root) or [self._home]
        self._usual = self._listed[0]
        self._home = origin_of(self._usual)
        own = [self._own(each) for each in operations]
        origin = Counter(map(origin_of, own)).most_common(1)[0][0]
        near = [url for url in own if origin_of(url) == origin]
        if origin != self._home:
            self._usual = Counter(near).most_common(1)[0][0]
        # /v1 and /v2 of one host fit in one connector, whose address ends before them.
        columns = zip(*(url.split("/") for url in {self._usual, *near}), strict=False)
        self._shared = "/".join(each[0] for each in takewhile(lambda each: len(set(each)) == 1, columns))
        tail = self._usual.removeprefix(self._shared)
        if given and not given.rstrip("/").endswith(tail):
            self._shared, tail = self._usual, ""
        self.base_url = (given.rstrip("/").removesuffix(tail) if tail else given) if given else self._shared
        if not given and not _is_usable(self.base_url):
            has = f"only the server {self._usual}" if self._usual else "no server"
            path = self._usual.removeprefix(origin_of(self._usual))
            raise Unusable(
                f"the document names {has}; give the base URL, as in --base-url https://HOST{path}"
            )

    def prefix(self, operation: Operation) -> str:
        """What goes between `base_url` and the operation's path."""
        own = self._own(operation)
        if origin_of(own) == origin_of(self._shared) and f"{own}/".startswith(f"{self._shared}/"):
            return own.removeprefix(self._shared)
        if not self._given:
            raise Unusable(f"it is served from {own}; import it into a second connector with --include")
        operation.note(f"The document serves it from {own or '/'}. Here it goes to `base_url`.")
        return self._usual.removeprefix(self._shared)

    def warnings(self) -> list[str]:
        usual, given = self._usual, self._given
        if given:
            path = usual.removeprefix(origin_of(usual))
            if path and not VARIABLE.search(given) and given.rstrip("/") == origin_of(given):
                return [f"The document's server is {usual}, so `base_url` may need to end in {path}."]
            return []
        said = []
        if filled := self._filled.get(usual):
            said.append(f"`base_url` has the defaults of the server's variables: {', '.join(filled[:8])}.")
        if usual in self._listed and (others := [url or "/" for url in self._listed if url != usual]):
            said.append(f"`base_url` is from {usual}. The document also lists {', '.join(others[:5])}.")
        return said

    def _own(self, operation: Operation) -> str:
        urls = self._urls(operation.spec) or self._urls(operation.path_item) or self._listed
        return self._usual if self._usual in urls else urls[0]

    def _urls(self, owner: Json) -> list[str]:
        """Those that can be called come first."""
        root = self._document.root
        if not self._document.is_swagger:
            urls = [self._url(mapping(each)) for each in listed(owner.get("servers"))[:_MOST]]
        elif owner is root or "schemes" in owner:
            schemes, host = listed(owner.get("schemes")), prose(root.get("host"), 300).rstrip("/")
            scheme = "http" if "http" in schemes and "https" not in schemes else "https"
            origin = host if "//" in host or not host else f"{scheme}://{host}"
            urls = [f"{origin}/{prose(root.get('basePath'), 500).strip('/')}".rstrip("/")]
        else:
            urls = []
        return sorted(dict.fromkeys(urls), key=lambda url: not _is_usable(url))

    def _url(self, server: Json) -> str:
        url, filled = prose(server.get("url"), 500), []
        for name, variable in islice(mapping(server.get("variables")).items(), _MOST):
            choices = listed(mapping(variable).get("default")) or listed(mapping(variable).get("enum"))
            if choices and f"{{{name}}}" in url:
                url = url.replace(f"{{{name}}}", str(choices[0])[:500])[:500]
                filled.append(f"{name} is {str(choices[0])[:80]}")
        if url.startswith("//"):
            url = f"https:{url}"
        elif not origin_of(url):
            url = f"{self._home}/{re.sub(r'^[.](/|$)|^/', '', url)}"
        self._filled[url.rstrip("/")] = filled
        return url.rstrip("/")


def _is_usable(url: str) -> bool:
    try:
        return bool(usable_url(url)) and url.isprintable()
    except ValueError:
        return False
