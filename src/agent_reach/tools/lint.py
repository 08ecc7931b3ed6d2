"""What in a tool's contract would mislead a model, and how to mend it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict

import jmespath

from agent_reach.manifest.models import ActionSpec, Manifest
from agent_reach.schema.faults import listing
from agent_reach.schema.files import base64_fields, taking_references
from agent_reach.schema.hiding import without_params
from agent_reach.schema.references import BRANCHES, Resolver
from agent_reach.schema.view import Schema
from agent_reach.tools.search.words import spaced, terms

# The rule, what is wrong, and the fix.
_Problem = tuple[str, str, str]
# A param's path, and the schemas that apply to it.
_Param = tuple[str, list[Schema]]

_FILLER = frozenset(
    terms(
        "action api call data endpoint execute function general generic handle helper info information "
        "item manage method misc needed object operation perform process related request result run service "
        "stuff system task test thing things tool use useful utility various work description todo tbd fixme"
    )
)
_FILLER_ZH = re.compile(
    "处理|数据|信息|相关|操作|执行|工具|接口|功能|各种|一些|进行|用于|通用|"
    "管理|任务|请求|调用|系统|测试|事情|业务|待补充|描述"
)
# Words that do not tell two tools apart. Each key stands for what its pattern matches.
_SYNONYMS = {
    re.compile(pattern, re.IGNORECASE): word
    for word, pattern in {
        " get ": r"\b(fetch(es)?|retrieves?|quer(y|ies)|look(s? ?up)|finds?|search(es)?|reads?|returns?)\b"
        "|查询|获取|查找|查看|检索|搜索|读取|返回",
        " create ": r"\b(adds?|makes?|new)\b|创建|新建|新增|添加",
        " update ": r"\b(edits?|modif(y|ies)|changes?)\b|更新|修改|编辑",
        " delete ": r"\b(removes?)\b|删除|移除",
        " ": r"\b(given|specifi(c|ed)|details?|info(rmation)?|data|using|based|v\d+)\b"
        "|根据|通过|按照?|指定|信息|详情",
    }.items()
}
_ORDERS = re.compile(r"((user|task|agent|nl|natural language) )?instructions?|(用户|操作|任务)?指令")
_CATCH_ALLS = re.compile(r"(user )?(command|task|request|input|prompt|action)|命令|任务|请求|输入|操作|需求")
_ASKS_FOR_PROSE = re.compile(
    r"natural.language (instruction|command|request)|what (you want |the user wants )?(to do|done)"
    r"|(instruction|command|request|task|action)s?,? in (natural|plain) (language|english|words)"
    r"|自然语言.{0,6}(指令|命令|操作|任务)|要做什么|要做的事",
    re.IGNORECASE,
)
_NARROWING = ("enum", "const", "pattern", "format")
_MAX_PARAMS = 1000
# Each pass over a text holds the GIL.
_MAX_TEXT = 8000
# The share of their words that two tools must have in common to be confused.
_ALIKE = 0.6
_MAX_RIVALS = 200


class LintFinding(TypedDict):
    connector: str
    action: str
    rule: str
    message: str
    fix: str


class LintReport(TypedDict):
    # How many were checked.
    actions: int
    findings: list[LintFinding]


def lint(manifests: Sequence[Manifest], only: str | None = None) -> LintReport:
    """Findings about all these connectors, or the one named `only`. Its tools are compared with them all."""
    tools = [
        (manifest.name, spec) for manifest in manifests for spec in manifest.actions if not spec.internal
    ]
    checked = [place for place, (connector, _) in enumerate(tools) if only in (None, connector)]
    confusable = _confusable([spec for _, spec in tools], checked)
    findings: list[LintFinding] = []
    for place in checked:
        connector, spec = tools[place]
        problems = [*_description(spec), *_params(spec), *_output(spec), *confusable[place]]
        findings += [
            {"connector": connector, "action": spec.name, "rule": rule, "message": message, "fix": fix}
            for rule, message, fix in problems
        ]
    return {"actions": len(checked), "findings": findings}


def _words(text: str) -> set[str]:
    """Whole words, and single Chinese characters."""
    return {term for term in terms(spaced(text[:_MAX_TEXT])) if len(term) == 1 or term[0] < "\u3040"}


def _size(words: set[str]) -> float:
    """A Chinese word has about two characters."""
    return sum(1 if word[0] < "\u3040" else 0.5 for word in words)


def _description(spec: ActionSpec) -> Iterator[_Problem]:
    said = _words(spec.description)
    specific = _words(_FILLER_ZH.sub(" ", spec.description[:_MAX_TEXT])) - _FILLER
    if _size(said) <= 3 and said and said <= _words(spec.name):
        message = "The description only repeats the name."
    elif _size(specific) < 2 or len(spec.description) <= 4:
        message = "The description does not say what the tool does."
    else:
        return
    yield "vague_description", message, "Say what it does, to what, what it returns, and when not to use it."


def _params(spec: ActionSpec) -> Iterator[_Problem]:
    schema = taking_references(spec.input_schema, spec.file_params)
    params = list(_walk(without_params(schema, spec.bind) if spec.bind else schema))
    holders = {path.rpartition(".")[0] for path, _ in params}
    bare = [
        path
        for path, parts in params
        if path not in holders and not _said(parts) and not _has(parts, "enum", "const")
    ]
    if bare:
        yield (
            "undescribed_param",
            f"No description for {listing(bare, 300)}.",
            "Give each a `description` with its meaning, its unit or format, and an example.",
        )
    for path, parts in params:
        types = [part["type"] for part in parts if "type" in part]
        if _has(parts, *_NARROWING, "properties") or (types and not any("string" in each for each in types)):
            continue
        name, said = spaced(path[:_MAX_TEXT]).strip().lower(), _said(parts)
        is_catch_all = _CATCH_ALLS.fullmatch(name) and len(params) == 1 and not said
        if _ORDERS.fullmatch(name) or is_catch_all or _ASKS_FOR_PROSE.search(said):
            yield (
                "free_text_param",
                f"{path} takes an instruction as free text, which cannot be validated or limited by scope.",
                "Make an action for each thing that it can do, with typed params, or list choices in `enum`.",
            )


def _said(parts: list[Schema]) -> str:
    return " ".join(str(part.get("description") or "") for part in parts).strip()[:_MAX_TEXT]


def _has(parts: list[Schema], *keywords: str) -> bool:
    return any(keyword in part for part in parts for keyword in keywords)


def _walk(root: Schema) -> Iterator[_Param]:
    """Every param, nested ones too. A definition that is used twice is entered once."""
    resolver = Resolver(root)
    entered: set[int] = set()
    queue: list[tuple[str, list[Any]]] = [("", [root])]
    for path, schemas in queue:
        parts = resolver.included(schemas, ("items", *BRANCHES))
        fields: dict[str, list[Any]] = defaultdict(list)
        for part in parts:
            if id(part) not in entered:
                entered.add(id(part))
                for name, schema in part.get("properties", {}).items():
                    fields[f"{path}.{name}" if path else name].append(schema)
        queue += list(fields.items())[: _MAX_PARAMS - len(queue)]
        if path and schemas != [False] and (fields or not _has(parts, "properties")):
            yield path, parts


def _output(spec: ActionSpec) -> Iterator[_Problem]:
    encoded = base64_fields(spec.result_schema or {})
    if encoded:
        yield (
            "base64_result",
            f"The model is given base64 in {listing(['.'.join(path) or '@' for path in encoded], 300)}.",
            "List each field that holds a file in `response.file`, so that the model gets a reference.",
        )
    select = spec.response and spec.response.select
    if not spec.result_schema and not (select and _lists_fields(jmespath.compile(select).parsed)):
        yield (
            "missing_output_schema",
            "With no output schema, whatever the system answers goes to the model.",
            "Add an `output_schema` that lists the fields that an agent needs.",
        )


def _lists_fields(node: Any) -> bool:
    """Whether an expression ends in `{a: …}`, and so passes on only what it names."""
    if node["type"] in ("subexpression", "pipe"):
        return _lists_fields(node["children"][-1])
    if node["type"] in ("projection", "filter_projection"):
        return _lists_fields(node["children"][1])
    return bool(node["type"] == "multi_select_dict")


def _gist(text: str) -> set[str]:
    text = spaced(text[:_MAX_TEXT])
    for pattern, word in _SYNONYMS.items():
        text = pattern.sub(word, text)
    return _words(text)


def _confusable(specs: list[ActionSpec], checked: list[int]) -> dict[int, list[_Problem]]:
    """For each checked tool, the one other that it is most like, if it is too like. A pair is told once."""
    gists = [_gist(spec.description) for spec in specs]
    names = [{word for word in _gist(spec.name) if not word.isdigit()} for spec in specs]
    holders: dict[str, list[int]] = defaultdict(list)
    for place, gist in enumerate(gists):
        for word in gist:
            holders[word].append(place)

    def likeness(one: int, other: int) -> float:
        if one == other or _points_to(specs[one], specs[other]) or _points_to(specs[other], specs[one]):
            return 0
        if specs[one].description == specs[other].description:
            return 2
        share = len(gists[one] & gists[other]) / len(gists[one] | gists[other])
        # "Enable a user" and "Disable a user" are alike, but each has a word of its own that settles it.
        distinct = all(
            (gists[a] - gists[b]) and (names[a] - names[b] - gists[b])
            for a, b in ((one, other), (other, one))
        )
        return 0 if distinct else share

    found: dict[int, list[_Problem]] = defaultdict(list)
    told = set()
    for one in checked:
        # A tool that has enough of this one's words has one of its rarest.
        rarest = sorted(gists[one], key=lambda word: (len(holders[word]), word))
        rarest = rarest[: int(len(rarest) * (1 - _ALIKE)) + 1]
        rivals = list(dict.fromkeys(other for word in rarest for other in holders[word][:_MAX_RIVALS]))
        score, other = max(
            ((likeness(one, other), other) for other in rivals[:_MAX_RIVALS]), default=(0, one)
        )
        if score >= _ALIKE and (other, one) not in told:
            told.add((one, other))
            message = (
                f"A model could confuse it with {specs[other].name}: the descriptions say much the same."
            )
            fix = "Merge them, or say in each description when to use the other, by its name."
            found[one].append(("confusable_tools", message, fix))
    return found


def _points_to(spec: ActionSpec, other: ActionSpec) -> bool:
    # A name that is a plain word, such as `search`, may be there by chance.
    if other.name not in spec.description[:_MAX_TEXT] or (other.name.isalpha() and other.name.islower()):
        return False
    whole_name = rf"(?<![\w.]){re.escape(other.name)}(?!\.?\w)"
    return spec.description != other.description and bool(re.search(whole_name, spec.description, re.ASCII))
