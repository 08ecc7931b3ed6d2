"""An exchange that sends nothing, and gives a saved answer as if it had just come."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import HttpVersion11, StreamReader
from aiohttp.base_protocol import BaseProtocol
from aiohttp.http import RawResponseMessage
from multidict import CIMultiDict, CIMultiDictProxy

from agent_reach.connectors.base import (
    Connector,
    Host,
    Invocation,
    Outcome,
    SavedAnswer,
    Unread,
    UnusableAnswer,
)
from agent_reach.connectors.http.exchange import Exchange, Request
from agent_reach.connectors.http.service import HttpService
from agent_reach.net.addresses import OffLimits
from agent_reach.net.client import Response


class SavedExchange(Exchange):
    def __init__(self, service: HttpService, saved: SavedAnswer) -> None:
        super().__init__(service, OffLimits.none())
        self._saved = saved

    async def begin(self, invocation: Invocation, request: Request) -> Response:
        saved, loop = self._saved, asyncio.get_running_loop()
        status = 200 if saved.status is None else saved.status
        if not isinstance(status, int) or not 200 <= status < 600:
            raise UnusableAnswer(f"{status} is not the status of an HTTP answer; write one from 200 to 599")
        headers = CIMultiDictProxy(CIMultiDict(saved.headers))
        head = RawResponseMessage(HttpVersion11, status, "", headers, (), True, None, False, False)
        content = StreamReader(BaseProtocol(loop), len(saved.body) + 1, loop=loop)
        content.feed_data(saved.body)
        content.feed_eof()
        invocation.may_have_left, invocation.head = True, (status, headers)
        address = self._origin + (self._prefix + request.path if request.path else self._base_path)
        no_connection: Any = None
        return Response(request.method, address, no_connection, head, content, partial(_nothing), None)


def reading_saved(
    open_with: Callable[[Any, Host, Exchange], Connector],
) -> Callable[[Any, Invocation, SavedAnswer], Awaitable[Outcome | Unread]]:
    """As `Kind.read_saved`: the connector's own `call` runs."""

    async def read_saved(manifest: Any, invocation: Invocation, saved: SavedAnswer) -> Outcome | Unread:
        host = Host(invocation.caller.tenant, off_limits=OffLimits.none())
        connector = open_with(manifest, host, SavedExchange(manifest, saved))
        try:
            return await connector.call(invocation)
        finally:
            await connector.close()

    return read_saved


def _nothing(**_: Any) -> None:
    pass
