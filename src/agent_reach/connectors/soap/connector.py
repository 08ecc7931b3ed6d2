"""Posts an operation's envelope to `base_url`. The addresses inside a WSDL are never called."""

import asyncio
import re
from functools import partial

from multidict import CIMultiDict

from agent_reach.connectors.base import Failure, Host, Invocation, Outcome, Outgoing, Unread
from agent_reach.connectors.http.describing import described
from agent_reach.connectors.http.exchange import Exchange, Request, headers_of
from agent_reach.connectors.soap.headers import filled_elements, header_elements
from agent_reach.connectors.soap.manifest import SoapAction, SoapManifest
from agent_reach.connectors.soap.messages import Messages
from agent_reach.connectors.xml.writing import Unwritable
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.manifest.expressions import ExpressionError
from agent_reach.net.offload import in_turn
from agent_reach.protocol import jsonio
from agent_reach.protocol.jsonio import MEDIUM_BYTES

# Each request has a new one, which is not kept.
_MESSAGE_ID = re.compile(rb"(?<=>)urn:uuid:[0-9a-f-]+(?=</wsa:MessageID>)")


class SoapConnector:
    def __init__(self, manifest: SoapManifest, host: Host, exchange: Exchange | None = None) -> None:
        self._manifest = manifest
        self._exchange = exchange or Exchange(manifest, host.off_limits)
        self._loading: asyncio.Task[dict[str, Messages]] | None = None

    async def close(self) -> None:
        await self._exchange.close()
        if self._loading:
            await asyncio.gather(self._loading, return_exceptions=True)

    async def check(self, invocation: Invocation) -> Failure | None:
        rule = self._manifest.health_check
        return await self._exchange.check(invocation, (rule and rule.path) or "?wsdl")

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action, manifest, params = invocation.action, self._manifest, invocation.params
        assert isinstance(action, SoapAction)
        # One task for all calls, which a call that runs out of time leaves running.
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(lambda: manifest.messages))
        messages = (await asyncio.shield(self._loading))[action.name]
        try:
            elements = await header_elements(manifest.headers_of(action), invocation)
            if manifest.ws_security:
                elements.insert(0, await manifest.ws_security.element(invocation, messages.namespace))
            write = partial(messages.write, params, elements, manifest.base_url)
            size = len(jsonio.dumps(params))
            body = await in_turn(invocation.caller.tenant, size, write) if size > MEDIUM_BYTES else write()
        except (Unwritable, ExpressionError) as problem:
            return Failure("business", "invalid_params", f"The request cannot be built: {problem}.")
        answer = await self._exchange.send(invocation, _request(self._exchange.headers(), messages, body))
        if isinstance(answer, Failure):
            return answer
        answer.encoding = action.encoding or manifest.encoding
        invocation.answer = answer.raw()
        read = messages.reader.read
        return answer.unread(read) if len(answer.body) > MEDIUM_BYTES else read(answer)


def describe(manifest: SoapManifest, invocation: Invocation) -> Outgoing:
    action, params = invocation.action, invocation.params
    assert isinstance(action, SoapAction)
    messages = manifest.messages[action.name]
    elements = filled_elements(manifest.headers_of(action), params, lambda *_: REDACTED)
    if manifest.ws_security:
        elements.insert(0, manifest.ws_security.written(messages.namespace, *[REDACTED] * 5))
    body = _MESSAGE_ID.sub(REDACTED.encode(), messages.write(params, elements, manifest.base_url))
    return described(manifest, _request(headers_of(manifest), messages, body), invocation)


def _request(headers: CIMultiDict[str], messages: Messages, body: bytes) -> Request:
    headers.update(messages.http_headers, Accept="text/xml, application/soap+xml, */*;q=0.8")
    return Request("POST", "", "", headers, body)
