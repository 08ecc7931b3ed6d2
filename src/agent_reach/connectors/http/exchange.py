"""One HTTP request, sent once and with its credential. Every kind that speaks HTTP goes through it."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from agent_reach.connectors.base import MAX_UPSTREAM_BYTES, Failure, Invocation, failure_for_status
from agent_reach.connectors.http.answers import message_of, retry_after_of
from agent_reach.connectors.http.auth import Proof
from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.http.styles import escaped
from agent_reach.egress.bodies import BodyTooLarge, read_body
from agent_reach.egress.session import new_session, send

_MAX_ERROR_BYTES = 256 * 1024
# How long before the deadline a slow body is given up, so that the status already received still counts.
_MARGIN = 0.05


@dataclass(slots=True)
class Request:
    method: str
    # Below the base URL. It and the query are already encoded.
    path: str
    query: str
    # From `Exchange.headers`.
    headers: CIMultiDict[str]
    body: bytes | aiohttp.FormData | None = None


@dataclass(slots=True)
class Answer:
    status: int
    headers: CIMultiDictProxy[str]
    body: bytes
    # Why the body is missing: too large, cut off or late.
    unreadable: str | None

    @property
    def accepted(self) -> bool:
        return 200 <= self.status < 300

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "")

    def failure(self, no_effect: list[int]) -> Failure:
        """What its status says, where it is not `accepted`."""
        status = self.status
        redirect = 300 <= status < 400
        said = (
            "a redirect, which is never followed." if redirect else message_of(self.body, self.content_type)
        )
        return failure_for_status(
            status,
            f"The system answered {status}: {said}" if said else f"The system answered {status}.",
            no_effect=no_effect,
            retry_after=retry_after_of(self.headers.get("Retry-After")),
            details={"status": status},
        )


class Exchange:
    def __init__(self, service: HttpService) -> None:
        base = URL(service.base_url)
        self._scheme, self._authority = base.scheme, base.raw_authority
        self._base_path = base.raw_path
        self._prefix = base.raw_path.rstrip("/")
        self._auth = service.auth
        self._headers = CIMultiDict({"Accept": "application/json, */*;q=0.8", "User-Agent": "agent-reach"})
        self._headers.update(service.headers)
        self._session = new_session()

    def headers(self) -> CIMultiDict[str]:
        return self._headers.copy()

    async def close(self) -> None:
        await self._session.close()

    async def send(self, invocation: Invocation, request: Request) -> Answer | Failure:
        response = await self.begin(invocation, request)
        if isinstance(response, Failure):
            return response
        try:
            return await read_answer(response, invocation)
        finally:
            response.release()

    async def begin(self, invocation: Invocation, request: Request) -> aiohttp.ClientResponse | Failure:
        """For an answer that is a stream. The caller releases the response."""
        invocation.may_have_left = False
        request.headers["traceparent"] = invocation.traceparent
        if auth := self._auth:
            proof = auth.proof(await invocation.get_credential(auth.credential, auth.scope))
            invocation.disguises += proof.disguises
            _present(proof, request)
        options: dict[str, Any] = {"headers": request.headers}
        if request.body is not None:
            options["data"] = request.body
        elif request.method != "GET":
            # aiohttp would call an empty POST application/octet-stream, which JSON APIs refuse.
            options["skip_auto_headers"] = ("Content-Type",)
        url = URL.build(
            scheme=self._scheme,
            authority=self._authority,
            path=self._prefix + request.path if request.path else self._base_path,
            query_string=request.query,
            encoded=True,
        )
        try:
            return await send(self._session, invocation, request.method, url, **options)
        except (aiohttp.ClientError, OSError) as error:
            return _unanswered(error, invocation)

    async def check(self, invocation: Invocation, path: str) -> Failure | None:
        """A health check: a GET that must be answered with a 2xx."""
        path, _, query = path.partition("?")
        answer = await self.send(invocation, Request("GET", path, query, self.headers()))
        if isinstance(answer, Failure):
            return answer
        return None if answer.accepted else answer.failure([])


def _present(proof: Proof, request: Request) -> None:
    if proof.place == "header":
        request.headers[proof.name] = proof.text
        return
    # A caller's param of the same name could otherwise stand in for the key.
    own = f"{escaped(proof.name)}="
    others = [pair for pair in request.query.split("&") if pair and not pair.startswith(own)]
    request.query = "&".join([*others, own + proof.text])


def _unanswered(error: Exception, invocation: Invocation) -> Failure:
    # An aiohttp error's own text is not passed on: it can hold the URL, and with it an API key.
    invocation.facts["error"] = type(error.__cause__ or error).__name__
    if invocation.may_have_left:
        garbled = isinstance(error, aiohttp.ClientResponseError)
        cause = (
            "The system's answer was not valid HTTP."
            if garbled
            else "The connection was lost before an answer."
        )
        return Failure("maybe_done", "upstream_disconnected", cause, transient=True)
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Failure("not_done", "upstream_unreachable", "The system's TLS certificate is not trusted.")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        cause = "The system's host name could not be resolved."
    elif isinstance(error, aiohttp.ClientSSLError):
        cause = "The TLS handshake with the system failed."
    else:
        cause = "No connection to the system could be made."
    return Failure("not_done", "upstream_unreachable", cause, transient=True)


async def read_answer(response: aiohttp.ClientResponse, invocation: Invocation) -> Answer:
    status = invocation.facts["status"] = response.status
    accepted, action = 200 <= status < 300, invocation.action
    limit = MAX_UPSTREAM_BYTES if accepted else _MAX_ERROR_BYTES
    body, unreadable = b"", None
    try:
        # A read is worth nothing without its body, so it may as well run into the deadline.
        if response.content.is_eof() or (accepted and (action.effect or action.implied_effect()) == "read"):
            body = await read_body(response, limit)
        else:
            left = invocation.deadline - time.monotonic()
            async with asyncio.timeout(left - min(_MARGIN, left / 2)):
                body = await read_body(response, limit)
    except BodyTooLarge as error:
        unreadable = str(error)
    except TimeoutError:
        unreadable = "the answer did not arrive in full before the deadline"
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        unreadable = "the answer was cut off or corrupt"
    return Answer(status, response.headers, body, unreadable)
