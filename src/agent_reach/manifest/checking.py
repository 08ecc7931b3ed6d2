"""Checking each expression of an action against the names that exist where it runs.

None of this is in the models, which must still load a version that was registered with such a mistake.
"""

from collections.abc import Mapping
from dataclasses import fields
from functools import cached_property
from typing import Any, Literal, NamedTuple

from agent_reach.manifest.expressions import fields_below, head_functions, keys_given, params_read
from agent_reach.manifest.file_checks import file_problems
from agent_reach.manifest.known import ANYTHING, Known, Miss, Record, Typed, Use, described, either
from agent_reach.manifest.models import ActionSpec, Approval, Poll
from agent_reach.manifest.names import Reading, Severity, hint
from agent_reach.protocol.replies import ReplyError
from agent_reach.protocol.requests import Caller
from agent_reach.schema.budget import OverBudget, within_budget
from agent_reach.schema.defaults import defaults_of, has_defaults
from agent_reach.schema.files import FILE
from agent_reach.schema.params import ParamRules
from agent_reach.schema.view import SchemaView

Path = tuple[str | int, ...]
# What an expression decides: whether a person is asked, whether a write took effect,
# how a job ended, what a call is sent with or counts as, or whether a step runs.
Guard = Literal["approval", "probe", "poll", "call", "step"]

_TEXT = Typed("string")
_MAYBE_TEXT = Typed("string", "null")
_USER = Record({"id": _MAYBE_TEXT, "email": _MAYBE_TEXT, "name": _MAYBE_TEXT, "groups": ANYTHING})
CALLER = Record(
    {each.name: _TEXT if each.type is str else _MAYBE_TEXT for each in fields(Caller)} | {"user": _USER}
)
_ERROR = {each.name: ANYTHING for each in fields(ReplyError)} | {
    "code": Typed("string", "null"),
    "message": Typed("string", "null"),
    "retryable": Typed("boolean", "null"),
    "retry_after": Typed("number", "null"),
}
_TASK = Record({"id": _TEXT})
# Common names for an answer's own fields.
_EVERYDAY = ("data", "error", "meta")
# An action's first call reads them all again, on the event loop.
_MAX_CHARACTERS = 32_000
_TOO_LONG = "its expressions take too long to check against its schemas; simplify their patternProperties"


class Problem(NamedTuple):
    # Within the action.
    path: Path
    cause: str
    severity: Severity = "certain"
    guard: Guard | None = None


def problems_of(spec: ActionSpec, named: Mapping[str, ActionSpec]) -> list[Problem]:
    """Nothing is assumed of an action that it names and that is not in `named`."""
    check = ActionCheck(spec, named)
    try:
        within_budget([spec.input_schema, spec.output_schema], check.everything)
    except OverBudget:
        check.refuse((), _TOO_LONG)
    return list(dict.fromkeys(check.problems))


class ActionCheck:
    def __init__(self, spec: ActionSpec, named: Mapping[str, ActionSpec]) -> None:
        self._spec, self._named = spec, named
        self.problems: list[Problem] = []
        self._characters = 0

    @cached_property
    def params(self) -> Known:
        """With those that `bind` sets."""
        sent = described(self._spec.input_schema, "params", "add it to input_schema")
        return Record(dict.fromkeys(self._spec.bind, ANYTHING), sent)

    def refuse(self, path: Path, cause: str) -> None:
        self.problems.append(Problem(path, cause))

    def read(self, path: Path, source: str, roots: Mapping[str, Known], guard: Guard | None = None) -> Known:
        """Checks an expression over `roots`, and says what it gives."""
        self._count(source)
        outer = {name: each for name, each in roots.items() if name not in _EVERYDAY}
        return self._note(path, Reading(source, Record(roots), "", outer, bool(guard)), guard)

    def _count(self, source: str) -> None:
        before, self._characters = self._characters, self._characters + len(source)
        if before <= _MAX_CHARACTERS < self._characters:
            self.refuse((), f"an action's expressions may have {_MAX_CHARACTERS} characters in all; split it")

    def mapping(self, path: Path, template: Any, *other_roots: str) -> None:
        """Checks what builds a request. Each text in the template is an expression over `params`."""
        if isinstance(template, str):
            added = dict.fromkeys(self._spec.added_params, ANYTHING)
            params = Record(added, self.params) if added else self.params
            self.read(path, template, {"params": params} | dict.fromkeys(other_roots, ANYTHING))
        elif isinstance(template, dict | list):
            for step, child in template.items() if isinstance(template, dict) else enumerate(template):
                self.mapping((*path, step), child, *other_roots)

    def call(self, path: Path, action: str, source: str | None, roots: Mapping[str, Known]) -> None:
        """Checks the expression that gives another action its params, and the names that it gives."""
        given = self.read(path, source, roots) if source else Record({})
        if (target := self._named.get(action)) is None or not isinstance(given, Record):
            return
        rules = _rules(target)
        unknown = rules.unknown_among(given.fields)
        for name in unknown:
            self.refuse(path, f"{action} takes no {name}{hint(name, rules.names)}; correct or remove it")
        for name in () if unknown or given.rest else rules.missing_from(given.fields):
            self.refuse(path, f"{action} needs {name}; give it in `params`, as in {{{name}: …}}")

    def passed_defaults(self, path: Path, action: str, source: str) -> None:
        """Checks that no default of its own goes to a param that a partial update must leave alone."""
        schema = self._spec.input_schema
        if (target := self._named.get(action)) is None or not has_defaults(schema):
            return
        shape, rules = SchemaView(schema).shape(schema), _rules(target)
        filled = {
            name: Typed() for name in defaults_of(shape) if name not in {*shape.required, *self._spec.bind}
        }
        names: dict[Known, str] = {marker: name for name, marker in filled.items()}
        given = Reading(source, Record({"params": Record(filled, ANYTHING)}, ANYTHING), "", {}, False).gives
        for key, value in given.fields.items() if isinstance(given, Record) else ():
            if value in names and key not in rules.always_sent and target.default_use(key) == "nobody":
                self.refuse(
                    path,
                    f"{action} changes {key} only if it is given, so the default of {names[value]} would "
                    "overwrite it unasked; remove the default, or list the param in `required`",
                )

    def result(self, action: str, use: Use) -> Known:
        spec = self._named.get(action)
        return ANYTHING if spec is None else _result(spec, use)

    def everything(self, _schemas: object) -> None:
        self._common_keys()
        self._spec.check_with(self)

    def _common_keys(self) -> None:
        spec = self._spec
        for name, source in spec.bind.items():
            self.read(("bind", name), source, self.about_call, "call")
            for bound in sorted(spec.bind.keys() & (fields_below(source, "params") or ())):
                cause = (
                    f"params.{bound} is null here, as `bind` sets it and no caller can; write its expression"
                )
                self.problems.append(Problem(("bind", name), cause, "likely"))
        if not isinstance(spec.approval, bool) and spec.approval.when:
            self.read(("approval", "when"), spec.approval.when, self.about_call, "approval")
        if not isinstance(spec.approval, bool) and spec.approval.notify:
            notify, facts = (
                spec.approval.notify,
                {"approval": notice_of(spec.approval), "params": self.params},
            )
            self.call(("approval", "notify", "params"), notify.action, notify.params, facts)
        if spec.fallback and spec.fallback.action and spec.fallback.params:
            self.call(("fallback", "params"), spec.fallback.action, spec.fallback.params, self.about_call)
        elif spec.fallback and spec.fallback.action:
            self._same_params(spec.fallback.action)
        self._answer_rules()
        for cause in file_problems(spec):
            self.refuse(("response", "file"), cause)
        self._selected_files()
        self._page_rules()
        if spec.reconcile or spec.compensate:
            self._probe_and_undo()
        if spec.poll:
            self._poll(spec.poll)

    @property
    def about_call(self) -> dict[str, Known]:
        return {"params": self.params, "caller": CALLER}

    def _same_params(self, action: str) -> None:
        """A fallback with no `params` is given the call's own, so it must take those that every call has."""
        if target := self._named.get(action):
            for name in _rules(target).unknown_among(_rules(self._spec).always_sent):
                self.refuse(("fallback",), f"{action} takes no {name}; give the fallback its own `params`")

    def _answer_rules(self) -> None:
        spec = self._spec
        written = spec.response.model_dump(exclude_none=True, exclude={"file"}) if spec.response else {}
        rules = {("response", key): source for key, source in written.items()}
        if spec.deferred and spec.deferred.when:
            rules["deferred", "when"] = spec.deferred.when
        for path, source in rules.items():
            guard: Guard | None = "call" if path[1].endswith("when") else None
            self._count(source)
            reading = Reading(source, _answer(spec), "the answer", self.about_call, bool(guard))
            # An error's fields are seldom in the output schema.
            reading.flaws = [flaw for flaw in reading.flaws if flaw.severity != "possible"]
            self._note(path, reading, guard)

    def _page_rules(self) -> None:
        spec = self._spec
        if spec.response is None or not (spec.response.next or spec.response.total):
            return
        rules = _rules(spec)
        for key, source in (("next", spec.response.next), ("total", spec.response.total)):
            given = keys_given(source) if source and key == "next" else []
            for name in sorted({*given, *(params_read(source) if source else ())}):
                if name in spec.bind and name in given:
                    self.refuse(("response", key), f"`bind` sets {name}, so no caller can; remove it here")
                elif isinstance(miss := self.params.field(name), Miss) and miss.how != "invited":
                    cause = f"{name} is not a param{hint(name, rules.names)}"
                    self.refuse(("response", key), f"{cause}; correct the name, or add it to input_schema")

    def _selected_files(self) -> None:
        spec, at = self._spec, ("response", "file")
        if not (spec.response and spec.response.file and (select := spec.response.select)):
            return
        if spec.gives_file:
            self._note(
                ("response", "select"), Reading(select, described(FILE, "shown"), "a file", {}, False), None
            )
        elif isinstance(result := Reading(select, ANYTHING, "", {}, False).gives, Record) and not result.rest:
            for name in sorted({path[0] for path in spec.file_fields if path} - result.fields.keys()):
                self.refuse(at, f"`select` gives no {name}; a path starts at the result, after `select`")

    def _probe_and_undo(self) -> None:
        probe, undo, results = self._spec.reconcile, self._spec.compensate, [_result(self._spec, "kept")]
        if probe:
            found = self.result(probe.action, "kept")
            error = Record(_ERROR | {"details": _details(self._named.get(probe.action))})
            facts = {"params": self.params, "data": found, "error": error, "task": _TASK}
            self.read(("reconcile", "applied"), probe.applied, facts, "probe")
            # Once a probe has settled the write, what it found stands for the write's result.
            results.append(self.read(("reconcile", "result"), probe.result, facts) if probe.result else found)
        facts = self.about_call | {"data": either(results), "task": _TASK}
        for key, rule in (("reconcile", probe), ("compensate", undo)):
            if rule:
                self.call((key, "params"), rule.action, rule.params, facts)

    def _poll(self, rule: Poll) -> None:
        path, target = ("deferred", "poll"), self._named.get(rule.action)
        # The output schema describes the job's result, and not the first answer.
        job = described(fixed, "shown") if (fixed := self._spec.answer_schema) else ANYTHING
        facts = {"job": job, "params": self.params, "task": _TASK}
        self.call((*path, "params"), rule.action, rule.params, facts | {"caller": CALLER})
        facts["data"] = self.result(rule.action, "kept")
        for key, source in rule.verdicts.items():
            self.read((*path, key), source, facts, None if key == "result" else "poll")
            if target and (unusable := head_functions(source) - {*target.head_rules}):
                cause = f"`{min(unusable)}` means nothing for the answers of {rule.action}; remove it"
                self.refuse((*path, key), cause)

    def _note(self, path: Path, reading: Reading, guard: Guard | None) -> Known:
        flaws = (flaw for flaw in reading.flaws if guard or flaw.severity != "possible")
        self.problems += (Problem(path, cause, severity, guard) for severity, cause in flaws)
        return reading.gives


def notice_of(rule: Approval) -> Known:
    """Only `approvers` have a page, and so a `url`."""
    texts = ["text", "task_id", "action", "tenant", "app", "asked_by", "reason", "expires_at", "name", "why"]
    others = {"approvers": ANYTHING, "emails": ANYTHING, "count": Typed("number")}
    return Record(dict.fromkeys([*texts, "url"] if rule.approvers else texts, _TEXT) | others)


def _rules(spec: ActionSpec) -> ParamRules:
    return ParamRules(spec.input_schema, spec.aliases, spec.bind, spec.default_use)


def _details(spec: ActionSpec | None) -> Known:
    """The `details` of the action's refusals. The system's own notice of a job's end may hold any."""
    if spec is None or spec.refusal_details is None or spec.deferred:
        return ANYTHING
    keys = {name: Typed(kind, "null") if kind else ANYTHING for name, kind in spec.refusal_details.items()}
    return Record(keys)


def _answer(spec: ActionSpec) -> Known:
    """What the system answers, before `select`."""
    if fixed := spec.answer_schema:
        return described(fixed, "shown")
    selects = spec.response and (spec.response.select or spec.gives_file)
    return described(spec.output_schema, "answer") if spec.output_schema and not selects else ANYTHING


def _result(spec: ActionSpec, use: Use) -> Known:
    fix = f"add it to the output_schema of {spec.name}"
    declared = described(schema, use, fix) if (schema := spec.result_schema) else None
    # A fallback's result, a job's, or a probe's in place of a lost one has a shape of its own.
    replaced = spec.fallback or spec.may_defer or (spec.reconcile and use == "shown")
    if (declared and use == "shown") or replaced or spec.file_fields:
        return declared or ANYTHING
    if spec.response and spec.response.select:
        selected = Reading(spec.response.select, _answer(spec), "", {}, False).gives
        return selected if isinstance(selected, Record) else declared or selected
    return _answer(spec) if spec.answer_schema else declared or ANYTHING
