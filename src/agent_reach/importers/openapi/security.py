"""A connector has one `auth`: that of the security scheme which serves the most operations."""

from collections import Counter
from contextlib import suppress

from agent_reach.importers.openapi.document import Document, Json, Operation, Unusable, listed, mapping
from agent_reach.importers.openapi.parameters import Declared, declared_parameters


class Security:
    def __init__(self, document: Document, operations: list[Operation]) -> None:
        self._document = document
        root = document.root
        written = root.get("securityDefinitions") or mapping(root.get("components")).get("securitySchemes")
        self._auths: dict[str, Json] = {}
        for name, scheme in mapping(written).items():
            with suppress(Unusable):
                if auth := _auth(document.follow(scheme)):
                    self._auths[name] = auth
        votes: Counter[str] = Counter()
        for operation in operations:
            for way in self._ways(operation):
                votes.update(way)
        used = [name for name in self._auths if votes[name]]
        best = max(used, key=lambda name: (votes[name], _safety(self._auths[name])), default=None)
        self.auth = self._auths[best] if best is not None else None
        if self.auth is None and any(map(self._declares_authorization, operations)):
            self.auth = {"type": "api_key", "header": "Authorization"}
        self.is_unused = bool(written) and self.auth is None

    def check(self, operation: Operation) -> None:
        ways = self._ways(operation)
        if ways and not any(all(self._sends(name) for name in way) for way in ways):
            wanted = ", or ".join(" and ".join(way) for way in ways)
            operation.note(f"The document asks for {wanted}, which the connector's `auth` does not cover.")

    def without_credential(self, declared: Declared) -> Declared:
        """Many documents also list the key as a parameter. The gateway fills it, and never a model."""
        auth = self.auth or {}
        filled = {("header", auth.get("header", "").lower()), ("query", auth.get("query"))}
        if auth.get("header") == "Cookie":
            filled.add(("cookie", auth.get("prefix", "").removesuffix("=")))
        return {key: parameter for key, parameter in declared.items() if key not in filled}

    def _sends(self, scheme: str) -> bool:
        return self.auth is not None and self._auths.get(scheme) == self.auth

    def _ways(self, operation: Operation) -> list[list[str]]:
        """Alternatives, each with the schemes that it needs together."""
        written = operation.spec.get("security", self._document.root.get("security"))
        return [list(mapping(way)) for way in listed(written)]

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


def _safety(auth: Json) -> tuple[bool, ...]:
    """Between equals: a token before a password, and anything before a key in the URL, which gets logged."""
    header = auth.get("header", "").lower()
    return auth["type"] == "bearer", header == "authorization", auth["type"] == "basic", "query" not in auth
