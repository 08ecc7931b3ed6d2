"""One HTTP request, sent once and with its credential. Every kind that speaks HTTP goes through it."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp.http import HttpProcessingError
from msgspec import Struct, structs
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from agent_reach.connectors.base import (
    MAX_UPSTREAM_BYTES,
    Failure,
    Invocation,
    Outcome,
    RawAnswer,
    Success,
    Unread,
    failure_for_status,
)
from agent_reach.connectors.http import expiry
from agent_reach.connectors.http.answers import is_xml, message_of, success_of
from agent_reach.connectors.http.auth import PathKey, places_in, put_header
from agent_reach.connectors.http.bodies import Multipart, Streamed
from agent_reach.connectors.http.body_fields import fields_of
from agent_reach.connectors.http.links import note_pages
from agent_reach.connectors.http.redirects import MAX_REDIRECTS, REDIRECTS, Redirect, redirect_of
from agent_reach.connectors.http.service import HttpService
from agent_reach.connectors.http.signing import Signable, Signature, in_order
from agent_reach.connectors.http.styles import Pairs, escaped
from agent_reach.connectors.network import disconnected, proxy_login, tls_context, unreachable
from agent_reach.credentials.errors import CredentialError
from agent_reach.files.file import FileRefused, StoredFile
from agent_reach.manifest.models import ActionSpec
from agent_reach.net.addresses import OffLimits, Privacy
from agent_reach.net.bodies import BodyTooLarge, MakeRoom, read_body
from agent_reach.net.client import Client, Response
from agent_reach.net.crowd import give_way
from agent_reach.net.dns import Lookup, system_lookup
from agent_reach.net.http_connection import BodyUnavailable
from agent_reach.net.policy import Endpoint
from agent_reach.net.retry_after import retry_after_of
from agent_reach.net.route import Unreachable
from agent_reach.net.tls import shared_context
from agent_reach.protocol.jsonio import MEDIUM_BYTES

_MAX_ERROR_BYTES = 256 * 1024
# How long before the deadline a slow body is given up, so that the status already received still counts.
_MARGIN = 0.05
_MAX_LOCATION = 4096
_ONLY_QUEUED = "The system has only queued this (202), and it may yet fail. Do not say that it is done."
_OWN_HEADERS = {"Accept": "application/json, */*;q=0.8", "User-Agent": "agent-reach"}
# TLS alerts with which a server ends the handshake, before it has read any request.
_CERTIFICATE_ALERTS = ("ALERT_CERTIFICATE_", "ALERT_BAD_CERTIFICATE", "ALERT_UNKNOWN_CA")


@dataclass(slots=True)
class Request:
    method: str
    # Below the base URL. It and the query are already encoded.
    path: str
    query: str
    # From `Exchange.headers`.
    headers: CIMultiDict[str]
    body: bytes | Streamed | Multipart | None = None
    # In place of the base URL's path and `path`: where an earlier redirect within the origin led.
    moved_to: str | None = None
    # Of a multipart body, once it is rendered: its fields without its files.
    fields: Pairs | None = None


class Answer(Struct):
    status: int
    headers: CIMultiDictProxy[str] | CIMultiDict[str]
    body: bytes
    # Why the body is missing: too large, cut off or late.
    unreadable: str | None
    # The manifest's, which outranks the label.
    encoding: str | None = None
    # In place of the body.
    file: StoredFile | None = None

    @property
    def accepted(self) -> bool:
        return 200 <= self.status < 300

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "")

    @property
    def meta(self) -> dict[str, str] | None:
        if (
            self.status < 400
            and (location := self.headers.get("Location"))
            and len(location) <= _MAX_LOCATION
        ):
            # Bytes that are not UTF-8 lead nowhere once replaced, and may hide a secret from the scrubber.
            return {"location": location} if location.isprintable() else None
        return None

    def raw(self) -> RawAnswer:
        return RawAnswer(self.body[:MEDIUM_BYTES], len(self.body), self.encoding, self.content_type)

    def unread(self, read: Callable[["Answer"], Outcome]) -> Unread:
        """`read` is as in `Unread`."""
        head = structs.replace(self, headers=self.headers.copy(), body=b"")
        whole = structs.replace(head, body=self.body)
        return Unread(
            len(self.body), partial(read, whole), lambda why: read(structs.replace(head, unreadable=why))
        )

    def glance(self, action: ActionSpec) -> Success | None:
        """Its body as data. None for a file, or one too long to be a refusal."""
        body, media, encoding = self.body, self.content_type, self.encoding
        if self.file or self.unreadable or len(body) > _MAX_ERROR_BYTES:
            return None
        if is_xml(body, media):
            from agent_reach.connectors.http.xml_answers import document_in

            return document_in(body, media, encoding)
        return success_of(body, media, encoding, action)

    def describe(self, success: Success) -> Success:
        """Adds to the success that its body is what its head says."""
        success.size, success.head = len(self.body), (self.status, self.headers)
        if "Location" in self.headers:
            success.meta = self.meta
        if "Link" in self.headers or "X-Total-Count" in self.headers:
            note_pages(success, self.headers)
        if self.status == 202:
            success.warnings += (_ONLY_QUEUED,)
        return success

    def failure(self, no_effect: list[int]) -> Failure:
        """What its status says, where it is not `accepted`."""
        status = self.status
        redirect = 300 <= status < 400
        if redirect:
            said = "a redirect, which was not followed."
        else:
            said = message_of(self.body, self.content_type, self.encoding)
        failure = failure_for_status(
            status,
            f"The system answered {status}: {said}" if said else f"The system answered {status}.",
            no_effect=no_effect,
            retry_after=retry_after_of(self.headers.get("Retry-After")),
            details={"status": status},
        )
        failure.meta = self.meta
        return failure


def headers_of(service: HttpService) -> CIMultiDict[str]:
    headers = CIMultiDict(_OWN_HEADERS)
    headers.update(service.headers)
    return headers


def _never(data: Any) -> bool:
    return False


class Exchange:
    def __init__(self, service: HttpService, off_limits: OffLimits, lookup: Lookup = system_lookup) -> None:
        base = URL(service.base_url)
        self._home, self._policy = Endpoint.of(base), service.egress
        self._origin, self._host = str(base.origin()), base.host_port_subcomponent or ""
        self._base_path = base.raw_path
        self._prefix = base.raw_path.rstrip("/")
        self._auth = in_order(service.auth_entries())
        params = places_in("query", self._auth) | places_in("field", self._auth)
        self._auth_params = tuple(f"{escaped(name)}=" for name in params)
        # A redirect would carry a key that is in the path to wherever it leads.
        self._may_follow = not places_in("path", self._auth)
        self._headers = headers_of(service)
        self.expired_when = [use.expired_when for use in self._auth if use.expired_when]
        self._client = Client(self._home, service.egress, off_limits, lookup)

    def headers(self) -> CIMultiDict[str]:
        return self._headers.copy()

    async def close(self) -> None:
        await self._client.close()

    async def send(
        self, invocation: Invocation, request: Request, has_run: Callable[[Any], bool] = _never
    ) -> Answer | Failure:
        """`has_run` is as in `expired`."""
        response = await self.begin(invocation, request)
        if isinstance(response, Failure):
            return response
        try:
            answer = arrived(response, invocation) or await read_answer(response, invocation)
        finally:
            response.close()
        return (self.expired_when and self.expired(invocation, answer, has_run)) or answer

    def expired(
        self, invocation: Invocation, answer: Answer, has_run: Callable[[Any], bool] = _never
    ) -> Failure | None:
        """What `expired_when` ends the attempt as. `has_run` finds in a body that the work was begun."""
        head, body = (answer.status, answer.headers), answer.glance(invocation.action)
        # JSON that ends half way is as incomplete as an answer whose connection does.
        broken = body is not None and bool(body.unreadable)
        changes, incomplete = not _surely_reads(invocation), broken or bool(answer.unreadable)
        failure = expiry.judged(
            self.expired_when, invocation, head, body, changes=changes, incomplete=incomplete, has_run=has_run
        )
        if failure:
            invocation.answer = answer.raw()
        return failure

    async def begin(self, invocation: Invocation, request: Request) -> Response | Failure:
        """For an answer that is a stream. The caller closes the response."""
        invocation.may_have_left = False
        request.headers["traceparent"] = invocation.traceparent
        if invocation.tracestate:
            request.headers["tracestate"] = invocation.tracestate
        if isinstance(form := request.body, Multipart):
            request.body, request.headers["Content-Type"] = form.rendered(invocation.files)
            request.fields = form.texts()
        path = request.moved_to or (self._prefix + request.path if request.path else self._base_path)
        response = await self._send_home(invocation, request, path)
        if (
            not isinstance(response, Failure)
            and response.status in REDIRECTS
            and self._may_follow
            # A session that has ended often leads to the login page.
            and not expiry.says_expired(self.expired_when, (response.status, response.headers), None)
        ):
            response = await self._follow(invocation, request, response)
        if not isinstance(response, Failure):
            invocation.head = response.status, response.headers
        return response

    async def check(self, invocation: Invocation, path: str) -> Failure | None:
        """A health check: a GET that must be answered with a 2xx."""
        path, _, query = path.partition("?")
        answer = await self.send(invocation, Request("GET", path, query, self.headers()))
        if isinstance(answer, Failure):
            return answer
        return None if answer.accepted else answer.failure([])

    async def _send_home(self, invocation: Invocation, request: Request, path: str) -> Response | Failure:
        query = self.without_auth(request.query) if self._auth_params else request.query
        for auth in self._auth:
            secret = await invocation.get_credential(auth.credential, auth.scope)
            if isinstance(auth, Signature):
                body, fields = request.body, request.fields or []
                assert not isinstance(body, Multipart)
                host = request.headers.get("Host", self._host)
                signable = Signable(request.method, host, path, query, request.headers, body, fields)
                try:
                    disguises = await auth.sign(secret, signable)
                except BodyUnavailable as error:
                    return _without_file(error, invocation)
                path, query, request = signable.path, signable.query, replace(request, body=signable.body)
            elif isinstance(auth, PathKey):
                path, disguises = f"{path.rstrip('/')}/{escaped(secret)}{auth.followed_by}", ()
            else:
                place, name, text, disguises = auth.proof(secret)
                if place == "header":
                    put_header(request.headers, name, text)
                elif place == "field":
                    request = with_field(request, name, text)
                else:
                    query += f"{'&' if query else ''}{escaped(name)}={text}"
            invocation.disguises += disguises
        tls = await tls_context(self._policy, invocation) if self._home.tls else None
        target = f"{path or '/'}?{query}" if query else path or "/"
        return await self._transmit(invocation, request, self._origin, target, tls)

    def without_auth(self, query: str) -> str:
        """A caller's param of the same name could otherwise stand in for the key."""
        return "&".join(pair for pair in query.split("&") if pair and not pair.startswith(self._auth_params))

    async def _transmit(
        self,
        invocation: Invocation,
        request: Request,
        origin: str,
        target: str,
        tls: ssl.SSLContext | None,
        redirected_from: Privacy | None = None,
    ) -> Response | Failure:
        assert not isinstance(request.body, Multipart)
        login = await proxy_login(self._policy, invocation) if self._policy.proxy_credential else None
        if invocation.in_crowd:
            await give_way()
        try:
            return await self._client.send(
                invocation,
                request.method,
                origin,
                target,
                request.headers,
                request.body,
                tls,
                not _surely_reads(invocation),
                redirected_from,
                login,
            )
        except Unreachable as error:
            return unreachable(error)
        except BodyUnavailable as error:
            return _without_file(error, invocation)
        except TimeoutError:
            raise
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            return _unanswered(error, invocation)

    async def _follow(
        self, invocation: Invocation, request: Request, response: Response
    ) -> Response | Failure:
        # Once away, always away: another origin must not choose what is asked for with the credential.
        at_home = True
        for count in range(1, MAX_REDIRECTS + 1):
            if (redirect := redirect_of(response, has_body=request.body is not None)) is None:
                break
            at_home = at_home and Endpoint.of(redirect.url) == self._home
            if redirect.keeps_body and not at_home:
                break
            # A system may redirect after it has acted, whatever the status.
            repeats = (
                at_home and response.status in (307, 308) and response.status in invocation.action.no_effect
            )
            if not (repeats or _surely_reads(invocation)):
                break
            response.close()
            invocation.facts["redirects"] = count
            if not redirect.keeps_body:
                request.headers.popall("Content-Type", None)
            body, fields = (request.body, request.fields) if redirect.keeps_body else (None, None)
            query = redirect.url.raw_query_string
            request = Request(redirect.method, "", query, request.headers, body, fields=fields)
            if at_home:
                sent = await self._send_home(invocation, request, redirect.url.raw_path)
            else:
                sent = await self._send_away(invocation, redirect, response.privacy)
            if isinstance(sent, Failure):
                return sent
            response = sent
        return response

    async def _send_away(
        self, invocation: Invocation, redirect: Redirect, origin: Privacy
    ) -> Response | Failure:
        """With no credential, client certificate or header of the manifest's."""
        url = redirect.url
        if self._auth:
            # Many servers copy the query into the redirect, and with it the key.
            query = self.without_auth(url.raw_query_string)
            url = URL(str(url.with_query(None)) + (f"?{query}" if query else ""), encoded=True)
            secrets = [await invocation.get_credential(use.credential, use.scope) for use in self._auth]
            secrets += invocation.disguises
            if any(secret in text for secret in secrets for text in _decodings(str(url))):
                message = "The system redirected to another origin with the credential in the address."
                return Failure("maybe_done", "upstream_error", message)
        headers = CIMultiDict(_OWN_HEADERS | invocation.trace_headers())
        tls = await shared_context(self._policy.ca) if url.scheme == "https" else None
        request = Request(redirect.method, "", "", headers)
        return await self._transmit(invocation, request, str(url.origin()), url.raw_path_qs, tls, origin)


def with_field(request: Request, name: str, text: str) -> Request:
    """A request that can have no body goes without. In its address, a key would end up in logs."""
    body = request.body
    if body is None:
        if request.method not in ("POST", "PUT", "PATCH"):
            return request
        body, request.headers["Content-Type"] = b"{}", "application/json"
    if (fields := fields_of(body, request.headers.get("Content-Type", ""))) is None:
        raise CredentialError(
            f"`auth` sets the field {name}, so the body must be a form, a JSON object or XML, with no file"
        )
    try:
        return replace(request, body=fields.set({name: text}))
    except ValueError:
        raise CredentialError(f"The credential for {name} holds a character that XML forbids") from None


def _decodings(text: str) -> tuple[str, ...]:
    """Twice, for an address that is a param of another, as on a login page."""
    return text, unquote(text), unquote(unquote(text))


def reads(invocation: Invocation) -> bool:
    return (invocation.action.effect or invocation.action.implied_effect()) == "read"


def _surely_reads(invocation: Invocation) -> bool:
    return reads(invocation) and not invocation.action.effect_is_hinted


def _unanswered(error: Exception, invocation: Invocation) -> Failure:
    # An aiohttp error's own text is not passed on: it can hold the URL, and with it an API key.
    invocation.facts["error"] = type(error.__cause__ or error).__name__
    if not invocation.facts.get("reused") and _certificate_refused(error):
        invocation.may_have_left = False
        return Failure("not_done", "upstream_auth", "The system wants a client certificate that it trusts.")
    if invocation.may_have_left and isinstance(error, HttpProcessingError):
        return Failure("maybe_done", "upstream_disconnected", "The system's answer was not valid HTTP.", True)
    return disconnected(invocation)


def _without_file(error: BodyUnavailable, invocation: Invocation) -> Failure:
    cause = error.__cause__
    invocation.facts["error"] = type(cause).__name__
    gone = isinstance(cause, FileRefused) and cause.code == "not_found"
    why = cause.why if isinstance(cause, FileRefused) else "the gateway's store of files is unavailable"
    if invocation.may_have_left:
        # A system may act on a request whose body is incomplete.
        return Failure("maybe_done", "unavailable", f"The request was broken off, as {why}.", not gone)
    if gone:
        return Failure("business", "not_found", f"Nothing was sent, as {why}.")
    return Failure("not_done", "unavailable", f"Nothing was sent, as {why}.", True)


def _certificate_refused(error: BaseException | None) -> bool:
    """In TLS 1.3 that news comes after the client has finished its handshake, in place of the answer."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__
    return error is not None and any(alert in str(error) for alert in _CERTIFICATE_ALERTS)


def arrived(response: Response, invocation: Invocation) -> Answer | None:
    """A small answer has usually come whole with its head."""
    content = response.content
    if not content.is_eof() or content.exception() or content.total_bytes > _MAX_ERROR_BYTES:
        return None
    invocation.facts["status"] = response.status
    return Answer(response.status, response.headers, content.read_nowait(), None)


async def read_answer(
    response: Response,
    invocation: Invocation,
    read: Callable[[MakeRoom | None], Awaitable[bytes | StoredFile]] | None = None,
) -> Answer:
    status = invocation.facts["status"] = response.status
    accepted = 200 <= status < 300
    may_store = read is not None
    read = read or partial(read_body, response, MAX_UPSTREAM_BYTES if accepted else _MAX_ERROR_BYTES)
    body: bytes | StoredFile = b""
    unreadable = None
    try:
        # A read is worth nothing without its body, so it may as well run into the deadline.
        if (response.content.is_eof() and not may_store) or (accepted and reads(invocation)):
            body = await read(invocation.make_room)
        else:
            left = invocation.deadline - time.monotonic()
            async with asyncio.timeout(left - min(_MARGIN, left / 2)) as timeout:
                make_room = partial(_room_off_the_clock, invocation, timeout) if accepted else None
                body = await read(make_room)
    except BodyTooLarge as error:
        unreadable = str(error)
    except FileRefused as refusal:
        unreadable = refusal.why
    except TimeoutError:
        unreadable = "the answer did not arrive in full before the deadline"
    except (aiohttp.ClientError, HttpProcessingError, OSError):
        unreadable = "the answer was cut off or corrupt"
    if isinstance(body, StoredFile):
        return Answer(status, response.headers, b"", None, file=body)
    return Answer(status, response.headers, body, unreadable)


async def _room_off_the_clock(
    invocation: Invocation, timeout: asyncio.Timeout, size: int, whole: int | None
) -> int:
    if timeout.expired():
        return size
    clock = asyncio.get_running_loop().time
    left = (timeout.when() or 0) - clock()
    timeout.reschedule(None)
    room = await invocation.make_room(size, whole)
    timeout.reschedule(clock() + left)
    return room
