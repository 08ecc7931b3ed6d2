"""Turns an action's params into a request, and its answer into an outcome."""

from functools import partial

from multidict import CIMultiDict

from agent_reach.connectors.base import Failure, Host, Invocation, Outcome, Outgoing, Success, Unread
from agent_reach.connectors.http.answers import is_xml, plain_json, success_of
from agent_reach.connectors.http.bodies import Streamed
from agent_reach.connectors.http.describing import described
from agent_reach.connectors.http.downloads import Download
from agent_reach.connectors.http.exchange import (
    Answer,
    Exchange,
    Request,
    arrived,
    headers_of,
    read_answer,
    reads,
)
from agent_reach.connectors.http.expiry import says_expired
from agent_reach.connectors.http.file_params import NamedFiles
from agent_reach.connectors.http.labels import is_attachment, labelled
from agent_reach.connectors.http.manifest import HttpAction, HttpManifest
from agent_reach.connectors.http.plan import Unsendable
from agent_reach.files.file import FileRefused
from agent_reach.files.signatures import SIGNATURES
from agent_reach.net.client import Response
from agent_reach.net.offload import in_turn
from agent_reach.protocol.jsonio import MEDIUM_BYTES

_TOO_EARLY = "The system answered with success, but did not take the whole file."


class HttpConnector:
    def __init__(self, manifest: HttpManifest, host: Host, exchange: Exchange | None = None) -> None:
        self._manifest = manifest
        self._exchange = exchange or Exchange(manifest, host.off_limits)

    async def close(self) -> None:
        await self._exchange.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        rule = self._manifest.health_check
        return await self._exchange.check(invocation, rule.path) if rule else None

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, HttpAction)
        manifest, headers = self._manifest, self._exchange.headers()
        try:
            if (size := invocation.size) > MEDIUM_BYTES:
                build = partial(_request, manifest, action, invocation, headers)
                request = await in_turn(invocation.caller.tenant, size, build)
            else:
                request = _request(manifest, action, invocation, headers)
        except Unsendable as problem:
            return Failure("business", "invalid_params", str(problem))
        response = await self._exchange.begin(invocation, request)
        if isinstance(response, Failure):
            return response
        encoding, download = action.encoding or manifest.encoding, None
        try:
            answer = arrived(response, invocation)
            if not 200 <= response.status < 300:
                answer = answer or await read_answer(response, invocation)
            elif answer is None or action.gives_file or not _is_plain_text(answer):
                expired_when, is_error = self._exchange.expired_when, None
                if invocation.judge or expired_when:
                    is_error = partial(_is_error, action, invocation, response, encoding, expired_when)
                download = Download(response, invocation, answer.body if answer else b"", encoding, is_error)
                answer = await read_answer(response, invocation, download.read)
            if (
                type(request.body) is Streamed
                and answer.accepted
                and not await response.sent(invocation.deadline)
            ):
                return Failure("maybe_done", "upstream_disconnected", _TOO_EARLY, True)
        finally:
            response.close()
        answer.encoding = encoding
        if self._exchange.expired_when and (expired := self._exchange.expired(invocation, answer)):
            return expired
        if download and download.is_file:
            return _file_outcome(invocation, answer, download.refusal)
        invocation.answer = answer.raw()
        in_part = answer.status == 207 and not reads(invocation)
        if len(answer.body) > MEDIUM_BYTES:
            return answer.unread(partial(_outcome_of, action, in_part))
        return _outcome_of(action, in_part, answer)


def describe(manifest: HttpManifest, invocation: Invocation) -> Outgoing:
    assert isinstance(invocation.action, HttpAction)
    request = _request(manifest, invocation.action, invocation, headers_of(manifest))
    return described(manifest, request, invocation)


def _request(
    manifest: HttpManifest, action: HttpAction, invocation: Invocation, headers: CIMultiDict[str]
) -> Request:
    plan, params = action.plan, action.with_key(invocation.params, invocation.idempotency_key)
    for name, text in plan.headers(params):
        headers[name] = text
    if action.idempotency_header and invocation.idempotency_key:
        headers[action.idempotency_header] = invocation.idempotency_key
    if (action.gives_file or action.request.xml) and "accept" not in map(
        str.lower, [*manifest.headers, *action.request.headers]
    ):
        headers["Accept"] = "*/*" if action.gives_file else "application/xml, text/xml, */*;q=0.8"
    if action.gives_file:
        # A plain file's length is known beforehand, so one that is too large is refused at once.
        headers.setdefault("Accept-Encoding", "identity")
    body, content_type = action.body(params, invocation.files or NamedFiles())
    if body is not None:
        if content_type is None:
            headers.popall("Content-Type", None)
        elif action.request.content_type or content_type != "application/json":
            headers["Content-Type"] = content_type
        else:
            headers.setdefault("Content-Type", content_type)
    return Request(plan.method, plan.path(params), plan.query(params), headers, body)


def _is_plain_text(answer: Answer) -> bool:
    return (
        labelled(answer.content_type) == "text"
        and not answer.body.startswith(SIGNATURES)
        and "Content-Disposition" not in answer.headers
    )


def _is_error(
    action: HttpAction,
    invocation: Invocation,
    response: Response,
    encoding: str | None,
    expired_when: list[str],
    body: bytes,
) -> bool:
    """Whether `error_when` or `expired_when` finds the system's no in this body, or cannot rule that out."""
    answer = Answer(response.status, response.headers, body, None, encoding)
    if expired_when and says_expired(expired_when, (answer.status, answer.headers), answer.glance(action)):
        return True
    if invocation.judge is None:
        return False
    read = _outcome_of(action, False, answer)
    assert isinstance(read, Success)
    if not isinstance(judged := invocation.judge(read), Failure):
        return False
    if isinstance(read.data, dict):
        return True
    if is_attachment(response.headers):
        return False
    # Such as a login page, or JSON in an unknown charset. Rows of CSV have no fields either, and are a file.
    return judged.certainty == "business" or response.content_type in ("text/html", "application/json")


def _file_outcome(invocation: Invocation, answer: Answer, refusal: FileRefused | None) -> Outcome:
    if answer.unreadable and reads(invocation) and (refusal is None or refusal.code == "unavailable"):
        code = "unavailable" if refusal else "upstream_disconnected"
        return Failure("maybe_done", code, f"The file was lost: {answer.unreadable}.", True)
    data = answer.file and answer.file.as_data()
    in_part = answer.status == 207 and not reads(invocation)
    return answer.describe(Success(data, answer.unreadable, partial=in_part, is_file=True))


def _has_rule_for(action: HttpAction, status: int, failure: Failure) -> bool:
    if (rules := action.response) is None:
        return False
    if 300 <= status < 400:
        return bool(rules.success_when)
    return bool(rules.unknown_when) and failure.certainty == "business"


def _outcome_of(action: HttpAction, in_part: bool, answer: Answer) -> Outcome:
    failure = None if answer.accepted else answer.failure(action.no_effect)
    if failure and not _has_rule_for(action, answer.status, failure):
        return failure
    body, content_type, encoding = answer.body, answer.content_type, answer.encoding
    if answer.unreadable:
        success = Success(None, answer.unreadable)
    elif not encoding and (plain := plain_json(body, content_type)):
        success = plain
    elif is_xml(body, content_type, expected=action.request.xml is not None):
        success = action.xml_reader.success(body, content_type, encoding)
    else:
        success = success_of(body, content_type, encoding, action)
    success.otherwise, success.partial = failure, in_part
    return answer.describe(success)
