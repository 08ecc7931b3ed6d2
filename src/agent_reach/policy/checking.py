"""Checking a policy against what its tenant has: actions with their params and results, apps and idps.

None of this is in the models, which must still load a policy that was set before a check existed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from agent_reach.catalog.versions import Action, Version
from agent_reach.manifest.checking import ActionCheck, Path, notice_of
from agent_reach.manifest.expressions import fields_below, root_fields
from agent_reach.manifest.known import ANYTHING, Known
from agent_reach.manifest.loading import path_text
from agent_reach.manifest.names import did_you_mean, hint
from agent_reach.policy.document import PolicyDocument, Redaction, Rule, Trusted
from agent_reach.policy.totals import effect_problem
from agent_reach.protocol.globs import any_of
from agent_reach.schema.budget import OverBudget, within_budget
from agent_reach.schema.keys import fold
from agent_reach.schema.patterns import pattern_of
from agent_reach.schema.view import SchemaView

MAX_PROBLEMS = 20
_MAX_SHAPES = 5000

# By name, each version of an action that a tenant has.
Actions = Mapping[str, Sequence[Action]]


class Problem(NamedTuple):
    path: Path
    cause: str
    # Otherwise it is worth a warning.
    refuses: bool = True

    def text(self, document: PolicyDocument) -> str:
        if self.path[0] == "rules":
            return f"rule {document.rules[int(self.path[1])].name}: {path_text(self.path[2:])}: {self.cause}"
        return f"{path_text(self.path)}: {self.cause}"


def actions_of(versions: Iterable[Version]) -> Actions:
    found: dict[str, list[Action]] = {}
    for version in versions:
        for action in version.actions.values():
            found.setdefault(action.name, []).append(action)
    return found


def problems_of(
    document: PolicyDocument, actions: Actions, apps: Collection[str], idps: Collection[str]
) -> list[Problem]:
    """It reads every rule over every action that it names, so call it outside the event loop."""
    found = list(unmatched(document, actions))
    for index, rule in enumerate(document.rules):
        own = (*_people(rule, apps, idps), *_over_actions(rule, actions), *_looked_up(rule, actions))
        own += tuple(_known(rule))
        found += (each._replace(path=("rules", index, *each.path)) for each in own)
    for key in ("trusted", "redact"):
        for index, entry in enumerate(getattr(document, key)):
            found += (each._replace(path=(key, index, *each.path)) for each in _fields(entry, actions))
    return list(dict.fromkeys([*found, *own_problems(document)]))


def own_problems(document: PolicyDocument) -> list[Problem]:
    """Those that nothing which is registered later can mend."""
    return [
        each._replace(path=("redact", index, *each.path))
        for index, entry in enumerate(document.redact)
        for each in _redaction(entry)
    ]


def unmatched(document: PolicyDocument, actions: Collection[str]) -> Iterator[Problem]:
    """The globs that name no action."""
    lists: list[tuple[Path, list[str]]] = [
        ((section, index, key), getattr(entry, key, None) or [])
        for section in ("rules", "trusted", "redact")
        for index, entry in enumerate(getattr(document, section))
        for key in ("actions", "after")
    ]
    for path, globs in lists:
        for place, glob in enumerate(globs):
            # A lone star cannot be misspelt, and guards a tenant from its first connector on.
            if glob != "*" and glob not in actions and not any(map(any_of([glob]).match, actions)):
                cause = f"{glob} names no action of this tenant{did_you_mean(glob, actions)}"
                yield Problem((*path, place), f"{cause}; correct it, or register its connector first")


def misfits(rule: Rule, action: Action, actions: Actions) -> list[Problem]:
    """What keeps the rule from judging this action's calls. Raises `OverBudget`."""
    looked_up = _versions(rule.lookup.action, action, actions) if rule.lookup else []
    found = list(_named_by(rule, action, actions))
    if cause := effect_problem(rule, action.name, action.effect):
        found.append(Problem(("total",), cause))
    for named in [{each.name: each.spec} for each in looked_up] or [{}]:
        check = ActionCheck(action.spec, named)
        within_budget(action.spec.input_schema, _read, rule, check)
        found += (Problem(each.path, each.cause, each.severity != "possible") for each in check.problems)
    return found


def _read(_schema: object, rule: Rule, check: ActionCheck) -> None:
    roots: dict[str, Known] = check.about_call
    if rule.lookup:
        check.call(("lookup", "params"), rule.lookup.action, rule.lookup.params, roots)
        roots["lookup"] = check.result(rule.lookup.action, "kept")
    total = rule.total
    sources: dict[Path, str | None] = {("when",): rule.when, ("unless_known",): rule.unless_known}
    sources |= {("total", "of"): total.of, ("total", "per"): total.per} if total else {}
    for path, source in sources.items():
        types = (check.read(path, source, roots, "call") if source else ANYTHING).types()
        if path == ("when",) and "boolean" not in types:
            check.refuse(path, "it is never true or false, so it would match every call; write a comparison")
        elif path == ("total", "of") and not {"number", "string"}.intersection(types):
            check.refuse(path, "it is never a number, nor decimal text; name the amount")


def _versions(name: str, beside: Action, actions: Actions) -> Sequence[Action]:
    """A caller who gets one action of a version gets its others too."""
    found = actions.get(name, ())
    return [each for each in found if each.version is beside.version] or found


def _named_by(rule: Rule, action: Action, actions: Actions) -> Iterator[Problem]:
    """Nobody is asked about a lookup or a notice, so neither may be a call that somebody must allow."""
    for key, name in (
        ("lookup", rule.lookup and rule.lookup.action),
        ("notify", rule.notify and rule.notify.action),
    ):
        found = _versions(name, action, actions) if name else ()
        if key == "lookup" and name and not found:
            yield _no_such(key, name, actions)
        for target in found:
            if key == "lookup" and target.effect != "read":
                cause = f"{name} is no read, and a lookup must change nothing; name a read"
            elif key == "lookup" and target.spec.deferred:
                cause = f"{name} starts a job; name a read that answers at once"
            elif target.calls:
                cause = f"{name} is a workflow; name one action"
            elif key == "notify" and name == action.name and _passes_params(rule):
                cause = "a notice is never held, so with the call's `params` it would do the call unapproved"
            elif target.approval:
                cause = f"{name} needs approval, and this call of it would get none; name another action"
            else:
                continue
            yield Problem((key, "action"), cause)


def _passes_params(rule: Rule) -> bool:
    return bool(rule.notify and rule.notify.params and "params" in root_fields(rule.notify.params))


def _no_such(key: str, name: str, actions: Actions) -> Problem:
    cause = f"this tenant has no action {name}{did_you_mean(name, actions)}"
    return Problem((key, "action"), f"{cause}; correct it, or register its connector first")


def _notice(rule: Rule, action: Action, actions: Actions) -> Iterator[Problem]:
    """A notice that fails leaves the call held, so only setting the policy asks this."""
    if notify := rule.notify:
        if not (found := _versions(notify.action, action, actions)):
            yield _no_such("notify", notify.action, actions)
        check = ActionCheck(action.spec, {each.name: each.spec for each in found})
        facts = {"approval": notice_of(rule.approval()), "params": check.params}
        check.call(("notify", "params"), notify.action, notify.params, facts)
        yield from (Problem(each.path, each.cause) for each in check.problems)


def _over_actions(rule: Rule, actions: Actions) -> Iterator[Problem]:
    globs = any_of(rule.actions)
    matched = [each for name, versions in actions.items() if globs.match(name) for each in versions]
    named = [each for each in matched if not rule.effects or each.effect in rule.effects]
    if matched and not named:
        effects = ", ".join(sorted({each.effect for each in matched}))
        yield Problem(("effects",), f"its actions have none of these, but {effects}; correct or remove it")
    try:
        found = {each: [*misfits(rule, each, actions), *_notice(rule, each, actions)] for each in named}
    except OverBudget:
        yield Problem(("actions",), "their schemas take too long to check; simplify their patternProperties")
        return
    fitting = {each.name for each, problems in found.items() if not any(one.refuses for one in problems)}
    said: set[tuple[Path, bool]] = set()
    for action, problems in found.items():
        for path, cause, refuses in problems:
            if refuses and action.name in fitting:
                # Another version fits, as while a canary renames a param.
                version = f"{action.version.name} {action.version.number}"
                cause, refuses = f"in {version}, {cause}. Until then that version's calls are refused", False
            elif refuses and fitting:
                cause += f". The rule fits {min(fitting)}, so give {action.name} a rule of its own"
            if len(said) < MAX_PROBLEMS and (len(named) == 1 or (path, refuses) not in said):
                said.add((path, refuses))
                yield Problem(path, f"for {action.name}, {cause}", refuses)


def _looked_up(rule: Rule, actions: Actions) -> Iterator[Problem]:
    """A lookup keeps the fields that its schema leaves out, so one of those is only doubtful."""
    for target in actions.get(rule.lookup.action, ()) if rule.lookup else ():
        declared, is_open = result_fields(target)
        for key, source in (("when", rule.when), ("unless_known", rule.unless_known)):
            read = fields_below(source, "lookup") if source and not is_open else None
            for name in sorted((read or set()) - declared):
                cause = f"{target.name} is not known to give {name}{hint(name, sorted(declared))}"
                yield Problem((key,), f"{cause}; where it gives none, the call is refused", refuses=False)


def _known(rule: Rule) -> Iterator[Problem]:
    for place, glob in enumerate(rule.known):
        if glob.startswith("@") and "." in glob:
            cause = f"values match whole, so {glob} fits no mail address; write *{glob}"
            yield Problem(("known", place), cause, refuses=False)


def _people(rule: Rule, apps: Collection[str], idps: Collection[str]) -> Iterator[Problem]:
    for place, glob in enumerate(rule.apps or ()):
        if glob != "*" and not glob.startswith("operator:") and not any(map(any_of([glob]).match, apps)):
            cause = f"{glob} names no app of this tenant{hint(glob, apps)}"
            yield Problem(("apps", place), f"{cause}; correct it, or create the app first")
    if rule.idp and rule.idp not in idps:
        cause = f"this tenant has no idp {rule.idp}{hint(rule.idp, idps)}"
        yield Problem(("idp",), f"{cause}; correct it, or add it with `idp set`")
    elif not idps and set(rule.approvers or ()) - {"caller"}:
        cause = "they have no idp to sign in at, so the calls are refused; add one with `idp set`"
        yield Problem(("approvers",), cause, refuses=False)


@lru_cache(maxsize=1024)
def result_fields(action: Action) -> tuple[frozenset[str], bool]:
    """The names that its output schema declares at any depth, and whether a result can have others."""
    if not (schema := action.spec.result_schema):
        return frozenset(), True
    shapes = [SchemaView(schema).shape(schema)]
    seen, names, is_open = set(shapes), set[str](), False
    for shape in shapes:
        inner = [shape.item(index) for index in range(shape.prefix + 1)] if list in shape.types else []
        if dict in shape.types:
            names.update(shape.names)
            inner += shape.fields.values()
            if not shape.lists_properties or shape.invites_others or shape.patterns:
                is_open = True
                inner.append(shape.field(""))
        if len(shapes) > _MAX_SHAPES:
            return frozenset(names), True
        shapes += (each for each in dict.fromkeys(inner) if each not in seen)
        seen.update(inner)
    return frozenset(names), is_open


def _fields(entry: Trusted | Redaction, actions: Actions) -> Iterator[Problem]:
    globs = any_of(entry.actions if entry.fields else ())
    found = [result_fields(each) for name in actions if globs.match(name) for each in actions[name]]
    declared = sorted({name for names, _ in found for name in names})
    certain = bool(found) and not any(is_open for _, is_open in found)
    # A redaction takes no notice of case or separators.
    spelt = fold if isinstance(entry, Redaction) else str
    for place, name in enumerate(entry.fields):
        if spelt(name) in map(spelt, declared):
            continue
        # With a lone star, it may be meant for a connector that is yet to come.
        if (certain and "*" not in entry.actions) or did_you_mean(name, declared):
            cause = f"no output schema of these actions has {name}{hint(name, declared)}"
            yield Problem(("fields", place), f"{cause}; correct the name, or add it to the schema", certain)


def _redaction(entry: Redaction) -> Iterator[Problem]:
    if not (entry.kinds or entry.fields or entry.patterns):
        yield Problem((), "it hides nothing; add `kinds`, `fields` or `patterns`")
    for place, source in enumerate(entry.patterns):
        if problem := pattern_of(source).problem():
            yield Problem(("patterns", place), f"it {problem}; correct it")
        elif not pattern_of(source).can_locate:
            yield Problem(("patterns", place), "it cannot be matched under a time bound; simplify it")
