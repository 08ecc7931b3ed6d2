"""Puts a call's progress and questions to its MCP client, and takes the answers, in either era."""

import hashlib
import hmac
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_reach.api.callers import own_task, task_view
from agent_reach.api.mcp import abilities
from agent_reach.api.mcp.answers import answer_task, as_requests, input_requests, withdraw_questions
from agent_reach.api.mcp.calls import Sender
from agent_reach.api.mcp.connecting import URL_ELICITATION_REQUIRED
from agent_reach.api.mcp.results import META_PREFIX, ProtocolError
from agent_reach.api.services import Services
from agent_reach.calls.context import Request
from agent_reach.calls.present import for_principal
from agent_reach.calls.questions import question_in
from agent_reach.calls.records import digest
from agent_reach.calls.tracing import refusal_for
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.task import UNFINISHED, TaskRecord
from agent_reach.protocol.names import CHECK_TASK
from agent_reach.protocol.replies import Refusal, Reply, rejected
from agent_reach.store.database import CommitInDoubt, StoreUnavailable

_NOT_OURS = (
    "This answer is for no question that this call and caller were asked, so it was not passed on. "
    "Repeat the call exactly as it was, with the requestState that it was given."
)
_SPENT = "This question is no longer open, so the answer was not passed on."
_GOES_ON = f"The call may have taken effect. Do not make it again: give the task_id {{}} to {CHECK_TASK}."
# Whom a request's id is bound to, where the message that answers it has no place to prove the call's user.
_APP, _OWNER = "a", "o"


class ClientListener:
    """One `tools/call`'s client. See `calls.listener.Listener`."""

    def __init__(
        self,
        services: Services,
        sender: Sender,
        params: Mapping[str, Any],
        answers: tuple[str, ...],
        log_level: str | None,
    ) -> None:
        self._services, self._sender, self._params = services, sender, params
        self._meta = params.get("_meta") or {}
        self.answers, self.log_level = answers, log_level
        self.wants_progress = self._meta.get("progressToken") is not None
        # The result that puts questions to a client of 2026-07-28.
        self.input_required: dict[str, Any] | None = None
        self._progress: float | None = None
        self._put_round = ""

    def progress(self, report: dict[str, Any]) -> None:
        # It may not go back, as it would with a second attempt.
        if self.wants_progress and (self._progress is None or report["progress"] > self._progress):
            self._progress = report["progress"]
            token = {"progressToken": self._meta["progressToken"]}
            self._sender.stream.notify("notifications/progress", token | report)

    def log(self, entry: dict[str, Any]) -> None:
        levels = abilities.LOG_LEVELS
        if self.log_level and entry["level"] in levels[levels.index(self.log_level) :]:
            self._sender.stream.notify("notifications/message", entry)

    def ask(self, task: TaskRecord) -> bool:
        last, questions, principal = task.last_round, task.open_questions, self._sender.principal
        if not (last and questions) or any(each["mode"] not in self.answers for each in questions.values()):
            return False
        if principal.refusal():
            return False
        if abilities.CAPABILITIES in self._meta:
            parts = task.id, last.id, str(len(last.answers))
            state = _signed(self._services, parts, principal.as_owner, _call_in(self._params))
            requests = input_requests(task)
            self.input_required = {
                "resultType": "input_required",
                "inputRequests": requests,
                "requestState": state,
            }
            return True
        if self._put_round != last.id:
            self._put_round = last.id
            vouched = principal.app.vouch_for_users and f"{META_PREFIX}user_id" in self._meta
            bound = _APP if vouched or f"{META_PREFIX}user_token" in self._meta else _OWNER
            for place, key in enumerate(last.questions):
                if question := questions.get(key):
                    parts_of_id = task.id, last.id, str(place), bound
                    asked = _signed(self._services, parts_of_id, _whose(principal, bound))
                    named = {"elicitationId": f"{last.id}-{place}"} if question["mode"] == "url" else {}
                    self._sender.stream.request(asked, "elicitation/create", named | question)
        return False


def listener_for(services: Services, sender: Sender, params: Mapping[str, Any]) -> ClientListener | None:
    headers = sender.headers
    if not (meta := params.get("_meta")) and abilities.SESSION not in headers:
        return None
    answers = tuple([each for each in abilities.abilities_of(headers, params) if each != abilities.TASKS])
    level = abilities.log_level_of(headers, params)
    if answers or level or (meta and ("progressToken" in meta or "requestState" in params)):
        return ClientListener(services, sender, params, answers, level)
    return None


async def continued(
    services: Services, request: Request, params: Mapping[str, Any], listener: ClientListener | None
) -> Reply:
    """A `tools/call` that brings answers. It is no new call: it waits for the task that asked.

    Raises `ProtocolError`.
    """
    principal = request.principal
    parts = _verified(services, params["requestState"], principal.as_owner, _call_in(params))
    if parts is None or len(parts) != 3:
        raise ProtocolError(rejected("invalid_request", _NOT_OURS))
    task_id, round_id, answered = parts
    try:
        task = await own_task(services, principal, task_id, request.metadata.session_id)
        last = task.last_round
        if last and task.open_questions and (last.id, str(len(last.answers))) == (round_id, answered):
            relayed = bool(listener and listener.wants_progress)
            # If that commit was lost, the question is put again.
            with suppress(CommitInDoubt):
                task = await answer_task(services, principal, task, params.get("inputResponses"), relayed)
        # Why its answer came too late is worth more to a client than that it did.
        elif task.code not in ("input_required", "interrupted", "cancelled"):
            raise Refusal("conflict", _SPENT)
    except (Refusal, StoreUnavailable) as error:
        reply = refusal_for(error)
        assert reply.error is not None
        reply.task_id, reply.error.message = task_id, f"{reply.error.message} {_GOES_ON.format(task_id)}"
        raise ProtocolError(reply) from None
    task = await follow(services, principal, task, listener, request.wait_left, request.waits_for_job)
    try:
        action = await services.catalog.action_of(task.version_id, task.action)
        return for_principal((await task_view(services, task)).result, action, principal)
    except StoreUnavailable:
        return Reply("accepted", trace_id=task.trace_id, task_id=task.id)


async def follow(
    services: Services,
    principal: Principal,
    task: TaskRecord,
    listener: ClientListener | None,
    wait: float,
    waits_for_job: bool = True,
) -> TaskRecord:
    """Until it ends, `wait` is over, or it has a question that travels in the reply."""
    questions, give_up = services.pipeline.stacks.questions, time.monotonic() + wait
    while task.state in UNFINISHED and not principal.refusal():
        if listener and (last := task.last_round):
            if last.progress:
                listener.progress(last.progress)
            if listener.ask(task):
                break
        if task.job and not waits_for_job:
            break
        with questions.watching(task) as changed:

            def recheck() -> None:
                if principal.refusal():
                    changed.cancel()

            with services.access_watch.watching(principal, recheck):
                task = await services.watcher.latest(task, give_up - time.monotonic(), unless=changed)
            if not changed.done():
                break
    return task


def links_first(
    sender: Sender, params: Mapping[str, Any], reply: Reply
) -> dict[str, Any] | ProtocolError | None:
    """For a read whose tool ended by asking for links to be opened. Its client then repeats it, once."""
    error = reply.error
    if error is None or (reply.status, error.code) != ("business_error", "input_required"):
        return None
    if "inputResponses" in params or abilities.URL not in abilities.abilities_of(sender.headers, params):
        return None
    if not isinstance(listed := abilities.at(error.details, "elicitations"), list):
        return None
    # Details are cut to size, which leaves no link worth opening.
    links = [link for each in listed if (link := question_in(each)) and "…" not in link.get("url", "…")]
    if not links or len(links) < len(listed):
        return None
    if abilities.CAPABILITIES not in (params.get("_meta") or {}):
        return ProtocolError(reply, code=URL_ELICITATION_REQUIRED, data={"elicitations": links})
    requests = as_requests({f"link-{place}": link for place, link in enumerate(links)})
    return {"resultType": "input_required", "inputRequests": requests}


def is_response(document: Any) -> bool:
    """To a request of ours, which only a client of the older revisions is sent."""
    return type(document) is dict and "method" not in document and isinstance(document.get("id"), str)


async def take_response(services: Services, principal: Principal, document: dict[str, Any]) -> None:
    """Raises `Refusal` and `StoreUnavailable`."""
    bound = _APP if document["id"].split(".")[-2:-1] == [_APP] else _OWNER
    parts = _verified(services, document["id"], _whose(principal, bound))
    task = await services.ledger.by_id(parts[0]) if parts and len(parts) == 4 else None
    if parts is None or task is None or principal.as_owner.user not in (None, task.user_key):
        raise Refusal("invalid_request", "This caller was sent no request with this id.")
    last = task.last_round
    if (
        not last
        or last.id != parts[1]
        or (key := list(last.questions)[int(parts[2])]) not in task.open_questions
    ):
        raise Refusal("conflict", _SPENT)
    if "result" not in document:
        await withdraw_questions(services, task)
        return
    try:
        await answer_task(services, principal, task, {key: document["result"]})
    except Refusal as refusal:
        # Such a client answers once, so its call would wait in vain.
        if refusal.reply.error and refusal.reply.error.code != "conflict":
            await withdraw_questions(services, task)
        raise


def _call_in(params: Mapping[str, Any]) -> str:
    return digest(params["name"], params.get("arguments") or {})


def _whose(principal: Principal, bound: str) -> Any:
    return principal.app.id if bound == _APP else principal.as_owner


def _signed(services: Services, parts: tuple[str, ...], *bound_to: Any) -> str:
    signed = repr(("question", parts, bound_to)).encode()
    return ".".join(
        (*parts, hmac.new(services.ledger.codec.salt.encode(), signed, hashlib.sha256).hexdigest())
    )


def _verified(services: Services, token: Any, *bound_to: Any) -> tuple[str, ...] | None:
    if not isinstance(token, str) or not token.isascii():
        return None
    parts = tuple(token.split(".")[:-1])
    return parts if hmac.compare_digest(token, _signed(services, parts, *bound_to)) else None
