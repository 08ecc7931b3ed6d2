"""Sends an action's request once, and says truthfully what came of it."""

import asyncio
import time
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from agent_reach.connectors.base import (
    MAX_UPSTREAM_BYTES,
    Failure,
    Host,
    Invocation,
    Outcome,
    Success,
    failure_for_status,
)
from agent_reach.connectors.http.answers import message_of, retry_after_of, success_of
from agent_reach.connectors.http.auth import Proof
from agent_reach.connectors.http.manifest import HttpAction, HttpManifest
from agent_reach.connectors.http.plan import Unsendable
from agent_reach.connectors.http.styles import escaped
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.egress.bodies import BodyTooLarge, read_body
from agent_reach.egress.session import new_session, send

_MAX_ERROR_BYTES = 256 * 1024
# How long before the deadline a slow body is given up, so that the status already received still counts.
_MARGIN = 0.05


class HttpConnector:
    def __init__(self, manifest: HttpManifest, host: Host) -> None:
        base = URL(manifest.base_url)
        self._scheme, self._authority = base.scheme, base.raw_authority
        self._base_path = base.raw_path
        self._prefix = base.raw_path.rstrip("/")
        self._auth = manifest.auth
        self._headers = CIMultiDict({"Accept": "application/json, */*;q=0.8", "User-Agent": "agent-reach"})
        self._headers.update(manifest.headers)
        self._session = new_session()

    async def close(self) -> None:
        await self._session.close()

    async def call(self, invocation: Invocation) -> Outcome:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, HttpAction)
        proof = None
        if auth := self._auth:
            proof = auth.proof(await invocation.get_credential(auth.credential, auth.scope))
        try:
            url, options = self._request(action, invocation, proof)
            response = await send(self._session, invocation, action.plan.method, url, **options)
        except Unsendable as problem:
            return Failure("business", "invalid_params", str(problem))
        except (aiohttp.ClientError, OSError) as error:
            return _unanswered(error, invocation)
        try:
            outcome = await _outcome(response, action, invocation)
        finally:
            response.release()
        return _without(proof.disguises, outcome) if proof and proof.disguises else outcome

    def _request(
        self, action: HttpAction, invocation: Invocation, proof: Proof | None
    ) -> tuple[URL, dict[str, Any]]:
        plan, params = action.plan, invocation.params
        headers = self._headers.copy()
        for name, text in plan.headers(params):
            headers[name] = text
        headers["traceparent"] = invocation.traceparent
        if action.idempotency_header and invocation.idempotency_key:
            headers[action.idempotency_header] = invocation.idempotency_key
        if proof and proof.place == "query":
            query = f"{plan.query(params, proof.name)}&{escaped(proof.name)}={proof.text}".removeprefix("&")
        else:
            query = plan.query(params)
            if proof:
                headers[proof.name] = proof.text

        options: dict[str, Any] = {"headers": headers}
        body, content_type = plan.body(params)
        if body is not None:
            options["data"] = body
            if content_type is None:
                headers.popall("Content-Type", None)
            elif action.request.content_type or content_type != "application/json":
                headers["Content-Type"] = content_type
            else:
                headers.setdefault("Content-Type", content_type)
        elif plan.method != "GET":
            # aiohttp would call an empty POST application/octet-stream, which JSON APIs refuse.
            options["skip_auto_headers"] = ("Content-Type",)

        path = plan.path(params)
        url = URL.build(
            scheme=self._scheme,
            authority=self._authority,
            path=self._prefix + path if path else self._base_path,
            query_string=query,
            encoded=True,
        )
        return url, options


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


async def _outcome(response: aiohttp.ClientResponse, action: HttpAction, invocation: Invocation) -> Outcome:
    status = invocation.facts["status"] = response.status
    accepted = 200 <= status < 300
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

    content_type = response.headers.get("Content-Type", "")
    if accepted:
        success = Success(None, unreadable) if unreadable else success_of(body, content_type)
        success.size = len(body)
        return success
    said = "a redirect, which is never followed." if 300 <= status < 400 else message_of(body, content_type)
    return failure_for_status(
        status,
        f"The system answered {status}: {said}" if said else f"The system answered {status}.",
        no_effect=action.no_effect,
        retry_after=retry_after_of(response.headers.get("Retry-After")),
        details={"status": status},
    )


def _without(disguises: tuple[str, ...], outcome: Outcome) -> Outcome:
    """Only this connector knows how it encoded the credential, so the pipeline could not find these."""

    def clean(value: Any) -> Any:
        if isinstance(value, str):
            for disguise in disguises:
                value = value.replace(disguise, REDACTED)
        elif isinstance(value, list):
            return [clean(item) for item in value]
        elif isinstance(value, dict):
            return {clean(key): clean(item) for key, item in value.items()}
        return value

    if isinstance(outcome, Failure):
        outcome.message = clean(outcome.message)
    else:
        outcome.data = clean(outcome.data)
    return outcome
