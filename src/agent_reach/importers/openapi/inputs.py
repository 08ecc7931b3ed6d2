"""An action's params and its `request`, as they are being put together."""

import json
import re
from itertools import chain, count
from typing import Any

from agent_reach.importers.openapi.document import Json


class Inputs:
    def __init__(self, method: str) -> None:
        self.request: Json = {"method": method}
        self.properties: Json = {}
        self.required: list[str] = []
        self.rules: Json = {"additionalProperties": False}
        # Where a param goes that the request does not mention.
        self.default_place = "query" if method in ("GET", "HEAD", "DELETE") else "body"

    def add(self, name: str, place: str, schema: Json, *, required: bool) -> str:
        """The param's name, which starts with its place if another param was there first."""
        spellings = chain([name, f"{place}_{name}"], (f"{place}_{name}_{n}" for n in count(2)))
        param = next(each for each in spellings if each and each not in self.properties)
        self.properties[param] = schema
        if required:
            self.required.append(param)
        return param

    def send(self, part: str, name: str, param: str, **options: Any) -> None:
        """Maps a param to a name in a part of the request, unless it would go there anyway."""
        place = part if part in ("query", "headers", "cookies") else "body"
        if options or name != param or place != self.default_place:
            value = {"from": source(param), **options} if options else source(param)
            self.request.setdefault(part, {})[name] = value

    def schema(self) -> Json:
        required = {"required": self.required} if self.required else {}
        return {"type": "object", "properties": self.properties, **required, **self.rules}


def source(param: str) -> str:
    """The expression that reads a param."""
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", param)
    return f"params.{param if plain else json.dumps(param, ensure_ascii=False)}"


def constant(text: str) -> str:
    """The expression that gives this text."""
    return f"'{text}'" if not re.search(r"['\\]", text) else "`" + json.dumps(text).replace("`", r"\`") + "`"
