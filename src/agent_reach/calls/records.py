"""Between a run and its task in the ledger."""

import hashlib
import re
from typing import Any

from msgspec.structs import replace

from agent_reach.calls.contents import by_content, content_of
from agent_reach.calls.context import Request, Run
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Action
from agent_reach.identity.apps import App, first_id
from agent_reach.identity.authentication import Principal
from agent_reach.ledger.events import Admitted, Terms
from agent_reach.ledger.store import NO_TERMS, NewTask
from agent_reach.ledger.task import Call, TaskRecord
from agent_reach.manifest.expressions import ExpressionError, evaluate
from agent_reach.manifest.models import Reconcile
from agent_reach.protocol import jsonio
from agent_reach.protocol.requests import Caller, User

_WHOLE_FLOAT = re.compile(rb"[0-9](?:\.0|e\+?[0-9]+)[],}]")


def digest(*parts: Any) -> str:
    text = jsonio.canonical(parts)
    # 5.0 and 5 are one amount.
    if _WHOLE_FLOAT.search(text):
        text = jsonio.canonical(jsonio.map_leaves(list(parts), _by_value))
    return hashlib.sha256(text).hexdigest()[:32]


def _by_value(leaf: Any) -> Any:
    return int(leaf) if isinstance(leaf, float) and leaf.is_integer() else leaf


def key_of(request: Request, action: Action) -> str | None:
    key = request.metadata.idempotency_key or request.nonce
    if not key or (action.effect == "read" and request.mode != "async" and action.approval is None):
        return None
    return key_hash(request.principal.app.id, key, request.principal.user)


def key_hash(app_id: str, key: str, user: User | None) -> str:
    """By the user's id, so that a repeat finds its task even if another issuer proves the same id."""
    app_id = first_id(app_id)
    return digest(app_id, key, user.id) if user else digest(app_id, key)


def other_key(caller: Caller, key: str | None) -> str | None:
    """The hash that this key would have if its user were not proven, or if its `user_id` were."""
    if not key or not caller.user_id:
        return None
    app_id = first_id(caller.app_id)
    return digest(app_id, key) if caller.user else digest(app_id, key, caller.user_id)


def fingerprint_of(run: Run, salt: str) -> str | None:
    if run.action.effect == "read":
        return None
    caller = run.caller
    who: tuple[str | None, ...] = (first_id(caller.app_id), caller.user_id or None, caller.session_id or None)
    # A vouched user is the app's word too, so the guard holds as an app begins or ceases to vouch.
    if caller.user and caller.user.issuer != caller.app_id:
        who += (caller.user.key,)
    return digest(salt, *who, run.action.name, content_of(run.admitted))


def question_of(
    rule: Reconcile, params: dict[str, Any], caller: Caller, task_id: str, data: Any = None
) -> Any:
    """What a write's probe would ask. Raises `ExpressionError`."""
    facts = {"params": params, "data": data, "caller": caller.facts(), "task": {"id": task_id}}
    return evaluate(rule.params, facts) if rule.params else None


def question_hash(run: Run, salt: str) -> str | None:
    """Writes that one probe cannot tell apart have the same."""
    if (rule := run.action.spec.reconcile) is None:
        return None
    try:
        question = question_of(rule, run.params, run.caller, run.task_id)
        return digest(salt, run.caller.tenant, by_content(question, run.admitted.files))
    except (ExpressionError, TypeError):
        return ""


def terms_of(run: Run) -> Terms:
    spec = run.action.spec
    if not (spec.reconcile or spec.may_defer or run.action.calls or spec.effect_is_hinted):
        return NO_TERMS
    job_time = max(run.time_allowed(True), run.task.budget if run.task else 0.0)
    terms = Terms(bool(run.action.calls), spec.deferred is not None, job_time, hinted=spec.effect_is_hinted)
    if poll := spec.poll:
        terms = replace(terms, first_poll=poll.interval)
    if rule := spec.reconcile:
        return replace(terms, settle_after=rule.settle_after, on_mismatch=rule.on_mismatch)
    return terms


def new_task(run: Run, salt: str, sender: str | None) -> NewTask:
    request, action, caller, call = run.request, run.action, run.caller, run.admitted
    about = call.metadata
    task = TaskRecord(
        run.task_id,
        caller.tenant,
        caller.app_id,
        action.name,
        action.version.id,
        action.effect,
        request.trace_id,
        run.lane,
        -(about.priority or 0),
        run.time_allowed(call.mode == "async"),
        action.duplicate_window,
        _to_store(run, call),
        key_of(request, action),
        fingerprint_of(run, salt),
        question_hash(run, salt),
    )
    if call.origin.kind == "undo" or (run.previous and run.previous.state == "UNKNOWN"):
        # An undo is no duplicate of anything, and the twin of a run in doubt would be itself.
        unfinished = recent = False
    elif about.allow_duplicate or action.effect != "write":
        unfinished, recent = action.spec.keyed and not about.allow_duplicate, False
    else:
        unfinished, recent = True, about.from_model or not about.idempotency_key
    wait = min(each.expires_after for each in call.approvals) if call.approvals else 0.0
    event = Admitted(task, sender, wait)
    other = None
    if caller.user_id and action.effect != "read":
        other = other_key(caller, about.idempotency_key or request.nonce)
    return NewTask(event, terms_of(run), run.previous, unfinished, recent, request.link, other)


def _to_store(run: Run, call: Call) -> Call:
    request = run.request
    if request.listener and request.listener.answers and run.action.version.manifest.kind == "mcp":
        call = replace(call, answers=request.listener.answers)
    if request.earlier_accounts:
        call = replace(call, earlier_accounts=request.earlier_accounts)
    if request.inherited:
        call = replace(call, sensitive=request.inherited)
    return call if request.sent == call.params else replace(call, sent=digest(request.sent))


async def run_for(task: TaskRecord, catalog: Catalog, **times: float) -> Run:
    """A stored task's, on the version that it began with. `times` are its request's."""
    call, action = task.call, await catalog.action_of(task.version_id, task.action)
    principal = Principal(App(task.app_id, task.tenant, call.app, scopes=[]), user=call.user)
    request = Request(
        principal, task.action, None, call.metadata, task.trace_id, call.mode, call.traceparent, call.nonce
    )
    request = replace(request, origin=call.origin, tracestate=call.tracestate, **times)
    size = len(jsonio.dumps(call.params))
    return Run(request, action, task.caller, size, call, task=task, uncertain=task.uncertain)
