"""A connector has one `auth`: the security schemes that together serve the most operations."""

import re
from collections import Counter

from agent_reach.importers.openapi.document import (
    Document,
    Json,
    Operation,
    Unusable,
    is_set,
    listed,
    mapping,
    prose,
)
from agent_reach.importers.openapi.leftovers import account_for
from agent_reach.importers.openapi.oauth import credential_file
from agent_reach.importers.openapi.parameters import Declared, declared_parameters

_MAX_WAYS = 50
_MAX_TOGETHER = 4


class Security:
    def __init__(self, document: Document, operations: list[Operation], connector: str) -> None:
        self._document, self._operations = document, operations
        self._schemes: dict[str, Json] = {}
        self._auths: dict[str, Json] = {}
        ways = Counter(way for each in operations for way in self._ways(each) if way)
        asked = list(dict.fromkeys(name for way in ways for name in way))
        written = self._read_schemes(asked)
        possible = [way for way, _ in ways.most_common(_MAX_WAYS) if self._can_send(way)]
        needs = Counter(tuple(filter(None, self._ways(each))) for each in operations)

        def merit(way: tuple[str, ...]) -> tuple[object, ...]:
            sent = [self._auths[name] for name in way]
            served = sum(n for each, n in needs.items() if any(self._covers(sent, other) for other in each))
            is_current = not any(is_set(self._schemes[name].get("deprecated")) for name in way)
            return served, is_current, -len(way), min(map(_safety, sent))

        best = max(possible, key=merit, default=())
        # Schemes that are sent alike are one secret.
        distinct = list({_place(self._auths[name]): name for name in reversed(best)}.values())[::-1]
        self._sent = [self._auths[name] for name in distinct]
        self._credentials = dict(zip(_credential_names(connector, distinct), distinct, strict=True))
        self.auth = [self._auths[scheme] | {"credential": name} for name, scheme in self._credentials.items()]
        if not self.auth and any(map(self._declares_authorization, operations)):
            self.auth = [{"type": "api_key", "header": "Authorization", "credential": connector}]
        self.is_unused = bool(written) and not self.auth
        if self.auth and (others := [name[:60] for name in asked if name not in best]):
            document.leave_out(f"the other security schemes ({', '.join(others[:8])})")
        if any(self._schemes.get(name, {}).get("type") == "mutualTLS" for name in asked):
            document.leave_out("a mutualTLS scheme, for which set `egress.client_certificate`")

    def credential_files(self, base_url: str) -> dict[str, str]:
        """By the credential's name."""
        files = {}
        for name, scheme in self._credentials.items():
            scopes: dict[str, None] = {}
            for operation in self._operations:
                # The first alternative is enough.
                way = next(
                    (mapping(each) for each in self._written(operation) if scheme in mapping(each)), {}
                )
                scopes |= dict.fromkeys(filter(None, (prose(each, 200) for each in listed(way.get(scheme)))))
            files[name] = credential_file(self._document, self._schemes[scheme], name, [*scopes], base_url)
        return {name: text for name, text in files.items() if text}

    def check(self, operation: Operation) -> None:
        ways = self._ways(operation)
        if ways and not any(self._covers(self._sent, way) for way in ways):
            wanted = ", or ".join(" and ".join(way) for way in ways)
            operation.note(f"The document asks for {wanted}, which the connector's `auth` does not cover.")

    def without_credential(self, declared: Declared) -> Declared:
        """Many documents also list the key as a parameter. The gateway fills it, and never a model."""
        filled = set(map(_place, self.auth))
        return {key: parameter for key, parameter in declared.items() if key not in filled}

    def _read_schemes(self, asked: list[str]) -> Json:
        document, written = self._document, {}
        try:
            components = document.follow(document.root.get("components"))
            written = document.follow(
                document.root.get("securityDefinitions") or components.get("securitySchemes")
            )
        except Unusable as problem:
            document.leave_out(f"the security schemes, because {problem}")
        for name in asked:
            try:
                # From 3.2 on, a name may be a reference.
                scheme = document.follow(written.get(name) or ({"$ref": name} if "#" in name else None))
            except Unusable as problem:
                document.leave_out(f"a security scheme, because {problem}")
                continue
            account_for(document, "a security scheme", scheme)
            self._schemes[name] = scheme
            if auth := _auth(scheme):
                self._auths[name] = auth
        return written

    def _can_send(self, way: tuple[str, ...]) -> bool:
        by_place = {_place(self._auths[name]): self._auths[name] for name in way if name in self._auths}
        return len(by_place) <= _MAX_TOGETHER and self._covers([*by_place.values()], way)

    def _covers(self, sent: list[Json], way: tuple[str, ...]) -> bool:
        return all(self._auths.get(name) in sent for name in way)

    def _written(self, operation: Operation) -> list[object]:
        return listed(operation.spec.get("security", self._document.root.get("security")))[:_MAX_WAYS]

    def _ways(self, operation: Operation) -> list[tuple[str, ...]]:
        """Alternatives, each with the schemes that it needs together."""
        return [tuple(mapping(way)) for way in self._written(operation)]

    def _declares_authorization(self, operation: Operation) -> bool:
        try:
            return ("header", "authorization") in declared_parameters(self._document, operation)
        except Unusable:
            return False


def _auth(scheme: Json) -> Json | None:
    kind = str(scheme.get("scheme") if scheme.get("type") == "http" else scheme.get("type")).lower()
    name, place = str(scheme.get("name") or "").strip(), str(scheme.get("in")).lower()
    if kind in ("bearer", "oauth2", "openidconnect"):
        return {"type": "bearer"}
    if kind == "basic":
        return {"type": "basic"}
    if kind != "apikey" or not name:
        return None
    if place == "cookie":
        return {"type": "api_key", "header": "Cookie", "prefix": f"{name}="}
    return (
        {"type": "api_key", place: name}
        if place == "query" or (place == "header" and " " not in name)
        else None
    )


def _place(auth: Json) -> tuple[str, str]:
    """As a parameter that is declared there would have it."""
    if "query" in auth:
        return "query", auth["query"]
    if auth.get("header") == "Cookie" and "prefix" in auth:
        return "cookie", auth["prefix"].removesuffix("=")
    return "header", auth.get("header", "Authorization").lower()


def _credential_names(connector: str, schemes: list[str]) -> list[str]:
    if len(schemes) == 1:
        return [connector]
    words = [re.sub(r"[^a-z0-9]+", "-", each.lower())[-24:].strip("-") for each in schemes]
    usable = all(words) and len(set(words)) == len(words)
    return [f"{connector}-{word if usable else number}" for number, word in enumerate(words, 1)]


def _safety(auth: Json) -> tuple[bool, ...]:
    """Between equals: a token before a password, and anything before a key in the URL, which gets logged."""
    header = auth.get("header", "").lower()
    return auth["type"] == "bearer", header == "authorization", auth["type"] == "basic", "query" not in auth
