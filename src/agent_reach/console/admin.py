"""The admin API, called in this process as the signed-in operator. Pages have no other way to the gateway."""

import asyncio
from typing import Any
from urllib.parse import quote, urlencode

from starlette.types import ASGIApp, Message, Scope

from agent_reach.identity.operators import Operator
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal

Path = str | tuple[str, ...]
"""Under /admin/v1. In a tuple, each part is one segment, whatever it holds."""


class AdminApi:
    """Each method gives the route's JSON, or raises its refusal. Empty query values are left out."""

    def __init__(self, app: ASGIApp, outer: Scope, operator: Operator | None) -> None:
        self._app = app
        self._outer = outer
        self._operator = operator

    async def get(self, path: Path, /, **query: Any) -> Any:
        return await self.send("GET", path, None, **query)

    async def post(self, path: Path, body: Any = None, /, **query: Any) -> Any:
        return await self.send("POST", path, body, **query)

    async def send(self, method: str, path: Path, body: Any = None, /, **query: Any) -> Any:
        status, answer = await self.exchange(method, path, body, **query)
        if status >= 400:
            error = answer["error"]
            raise Refusal(error["code"], error["message"], details=error["details"])
        return answer

    async def exchange(self, method: str, path: Path, body: Any, /, **query: Any) -> tuple[int, Any]:
        """The status and the JSON, refused or not."""
        if isinstance(path, tuple) and not all(part and "/" not in part for part in path):
            raise Refusal("invalid_request", "A name or id is empty or holds a slash. Correct it.")
        target = "/admin/v1/" + (path if isinstance(path, str) else "/".join(path))
        content = b"" if body is None else jsonio.dumps(body)
        scope = {
            key: self._outer.get(key) for key in ("type", "asgi", "http_version", "scheme", "client")
        } | {
            "method": method,
            "path": target,
            "raw_path": quote(target).encode(),
            "query_string": urlencode({k: v for k, v in query.items() if v not in (None, "")}, True).encode(),
            "headers": [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(content))],
            # No request from the network can set this.
            "operator": self._operator,
        }
        incoming: asyncio.Queue[Message] = asyncio.Queue(1)
        incoming.put_nowait({"type": "http.request", "body": content})
        sent: list[Message] = []

        async def send(message: Message) -> None:
            sent.append(message)

        await self._app(scope, incoming.get, send)
        return sent[0]["status"], jsonio.trusted_loads(b"".join(each.get("body", b"") for each in sent))
