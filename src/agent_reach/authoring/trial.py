"""One call with no gateway and no system. The gateway's own layers make its request and its reply."""

import math
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_plus

from agent_reach.authoring.stand_ins import SavedSystem, UnkeptFiles, no_credentials
from agent_reach.calls.context import Request, Run
from agent_reach.calls.layering import reading, stacked
from agent_reach.calls.layers.attempt import attempt, connector
from agent_reach.calls.layers.defer import Completions, defer
from agent_reach.calls.layers.files import find_files
from agent_reach.calls.layers.prepare import prepare
from agent_reach.calls.layers.verdict import verdict
from agent_reach.calls.outgoing import Basis, outgoing_for, unescaped
from agent_reach.calls.timers import Timer, Timers
from agent_reach.calls.whole_results import WholeResults
from agent_reach.catalog.versions import Action, Defaults, Version
from agent_reach.connectors.base import Outgoing, SavedAnswer, UnusableAnswer
from agent_reach.connectors.kinds import kind_named
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.identity.apps import App
from agent_reach.identity.authentication import Principal
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import Locate, check_manifest, validated
from agent_reach.manifest.models import ExampleCaller, Manifest
from agent_reach.manifest.names import nearest
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import Metadata, User
from agent_reach.schema.secret_names import hide_named

# In place of the ids that are new in every call, so that an example can expect them.
ID = "0123456789abcdef0123456789abcdef"
_UNUSED: Any = None


@dataclass(slots=True)
class Trial:
    # None if the call ends before anything would be sent.
    request: dict[str, Any] | None = None
    # None if it depends on an answer that was not given.
    reply: Reply | None = None
    repairs: list[str] = field(default_factory=list)
    # What a gateway would do besides, or what cannot be known here.
    notes: list[str] = field(default_factory=list)


class Bench:
    """The actions of one file, ready to be tried."""

    def __init__(self, manifests: list[Manifest], locate: Locate) -> None:
        self.manifests, self.locate = manifests, locate
        self._found: dict[str, tuple[Action, list[str]]] = {}

    async def trial(
        self, name: str, params: dict[str, Any] | str, caller: ExampleCaller, answer: SavedAnswer | None
    ) -> Trial:
        """Raises `InvalidConnector` and `UnusableAnswer`."""
        action, unknown = self._action(name)
        trial, files = Trial(notes=list(unknown)), UnkeptFiles()
        run = _run(action, params, caller)
        store: Any = files
        results = WholeResults(store, _UNUSED, "", _UNUSED, _UNUSED)

        async def execute(run: Run) -> Reply:
            trial.repairs = run.repairs
            trial.notes += _notes(action, answer)
            if action.calls:
                from agent_reach.authoring.walk import walked

                trial.request, trial.reply = walked(run, answer, trial.notes)
            else:
                await _exchange(trial, run, answer, store, results)
            return trial.reply or Reply("accepted")

        try:
            await stacked((True, prepare), (action.spec.takes_files, find_files(store)), inner=execute)(run)
        except Refusal as refusal:
            trial.reply = refusal.reply
        if trial.reply is not None:
            owner, told = run.request.principal.as_owner, run.as_told(trial.reply)
            if told is None:
                told = await results.told(trial.reply, owner, action, None)
            elif told.truncated:
                await results.name_file(told, owner, action)
            told.data, told.trace_id, told.version = jsonio.unpacked(told.data), ID, action.version.number
            if told.status == "accepted" or (action.effect != "read" and told.status != "rejected"):
                told.task_id = ID
            trial.reply = told
        return trial

    def _action(self, name: str) -> tuple[Action, list[str]]:
        known: list[str] = []
        for written in () if name in self._found else self.manifests:
            manifest, unknown = self._completed(written, name)
            version = Version(ID, "", manifest, Defaults(), "")
            by_tool = {getattr(each.spec, "tool", None): each for each in version.offered}
            if action := version.by_any_name.get(name) or by_tool.get(name):
                self._found[name] = action, unknown
                break
            known += (each.name for each in version.offered)
        if name not in self._found:
            near = nearest(name, known)
            fix = f"did you mean {near}?" if near else f"use one of {', '.join(known[:30])}"
            raise InvalidConnector(f"{self.locate(['actions'])}: there is no action {name}; {fix}")
        return self._found[name]

    def _completed(self, written: Manifest, name: str) -> tuple[Manifest, list[str]]:
        kind = kind_named(written.kind)
        if kind.discover_offline is None:
            return written, []
        try:
            found = kind.discover_offline(written, name)
        except InvalidConnector as error:
            where = self.locate(["kind"]).rpartition(":")[0]
            raise InvalidConnector(*(f"{where}: {problem}" for problem in error.problems)) from None
        manifest = validated(kind.manifest, found.document, self.locate)
        check_manifest(manifest, self.locate)
        return manifest, found.warnings


def _run(action: Action, params: dict[str, Any] | str, caller: ExampleCaller) -> Run:
    named = caller.user
    user = User(ID, "example", named.id, named.email, named.name, tuple(named.groups)) if named else None
    about = Metadata(
        user_id=caller.user_id or (named.id if named else None),
        session_id=caller.session_id,
        agent_id=caller.agent_id,
    )
    principal = Principal(App(ID, caller.tenant, caller.app, []), user=user)
    request = Request(principal, action.name, params, about, ID)
    return Run(request, action, request.caller, 0, _task_id=ID)


async def _exchange(
    trial: Trial, run: Run, answer: SavedAnswer | None, store: Any, results: WholeResults
) -> None:
    action, spec, problem = run.action, run.action.spec, None
    basis = Basis(run.caller, run.params, False, ID, idempotency_key=None if action.effect == "read" else ID)
    try:
        if outgoing := outgoing_for(action, basis, ID[:16]):
            trial.request = _shown(outgoing, run)
    except ValueError as error:
        # The kind's `call` meets the same problem before it reads any answer, and words the reply.
        answer, problem = SavedAnswer(), error
    if answer is None:
        return
    timers = Timers()
    system: Any = SavedSystem(answer)
    attempts = stacked(
        (True, attempt(timers)),
        (spec.may_defer, defer(Completions("https://gateway.invalid", lambda _: [b""]))),
        (True, no_credentials),
        *reading(spec, store),
        inner=connector(system, store),
    )
    run.timer, run.deadline = Timer(timers, math.inf, None), time.monotonic() + 3600
    try:
        trial.reply = await verdict(attempts, results)(run)
    finally:
        run.timer.close()
    if system.problem:
        raise Refusal("invalid_params", str(problem)) if problem else UnusableAnswer(system.problem)


def _shown(request: Outgoing, run: Run) -> dict[str, Any]:
    """A constant that is plainly a secret is masked, as in a trace. The author's own params are not."""
    leaves: list[Any] = [REDACTED, ID]
    jsonio.map_leaves(run.params, leaves.append)
    own = set(map(str, leaves))

    def shown(value: Any) -> Any:
        found: list[Any] = []
        masked, secrets = hide_named(value, found, run.action.not_secrets), list[Any]()
        jsonio.map_leaves(found, secrets.append)
        is_own = all(own & {str(each), unquote_plus(str(each))} or REDACTED in str(each) for each in secrets)
        return jsonio.map_leaves(value if is_own else masked, unescaped)

    headers = {name: shown({name: value})[name] for name, value in request.headers.items()}
    return {
        "method": request.method,
        "url": shown(request.address),
        "headers": headers,
        "body": shown(request.body),
    }


def _notes(action: Action, answer: SavedAnswer | None) -> list[str]:
    is_redirect = answer is not None and answer.status in (301, 302, 303, 307, 308)
    notes = {
        "A gateway may hold this call for approval first.": action.approval,
        "A gateway would follow this redirect. Give the answer at its end, as `curl -iL` does.": (
            is_redirect and action.effect == "read"
        ),
        "Where the call fails and did nothing, a gateway answers with the action's fallback.": (
            answer and action.spec.fallback
        ),
        "While a job is `accepted`, a gateway waits for its end.": answer and action.spec.deferred,
        "The class's code is not run. The answer stands for the data that `execute` returns.": (
            action.version.manifest.kind == "python"
        ),
    }
    return [note for note, applies in notes.items() if applies]
