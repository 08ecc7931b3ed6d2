"""What a trace keeps of an answer that failed or lost fields. Any other costs only a glance."""

import re
from collections.abc import Container
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp.helpers import parse_mimetype

from agent_reach.calls.context import Run
from agent_reach.calls.masking import Mask
from agent_reach.catalog.versions import Action
from agent_reach.connectors import tolerant
from agent_reach.connectors.base import Invocation, RawAnswer
from agent_reach.credentials.loan import Loan
from agent_reach.credentials.scrubber import REDACTED, Scrubber
from agent_reach.manifest.expressions import root_fields
from agent_reach.manifest.models import ActionSpec
from agent_reach.protocol import jsonio
from agent_reach.protocol.garbled import legible_in
from agent_reach.protocol.jsonio import MEDIUM_BYTES
from agent_reach.protocol.replies import Reply
from agent_reach.schema.faults import clip
from agent_reach.schema.keys import fold
from agent_reach.schema.results import ResultRules, cut_to_size
from agent_reach.schema.secret_names import MASKED, hide_named, is_secret_name, named_in_error

MAX_EXCERPT_BYTES = 8 * 1024
_MAX_MESSAGE = 1000
_MAX_NAME = 200
# A name in XML, or in JSON that could not be parsed, and its value. Where that is nested, all that follows.
_NAMED = re.compile(
    r"""(?s)(?:<(?:[\w.-]{1,64}:)?(?P<tag>[\w.-]{1,64})(?:\s[^<>]{0,1024})?(?<!/)>"""
    r"""|(?<![\w-])(?P<key>[\w-]{1,64})(?:["']\s{0,8}:\s{0,8}|=(?=["'])))"""
)
_IN_ELEMENT = re.compile(r"(?s)[^<]*(?=</)|.*")
_AFTER_KEY = re.compile(r"""(?s)"(?:[^"\\]|\\.)*"?|'[^']*'?|[\w.+-]+|.*""")


class Sample(NamedTuple):
    """The start of an answer, not yet scrubbed."""

    body: Any
    cut: bool
    dropped: list[str]
    lost: bool = False
    # What `select` made of it. That may give a secret the name by which it is known to be one.
    selected: Any = None


def sample_of(answer: Any, result: Any, spec: ActionSpec) -> Sample:
    """For a large answer, while it is a tree. `result` is what the `response` rules made of it."""
    rules = ResultRules(spec.output_schema)
    dropped = [clip(name, MEDIUM_BYTES // 16) for name in rules.dropped(result)]
    selected = None if result is answer else cut_to_size(result, MEDIUM_BYTES)[0]
    return Sample(*cut_to_size(answer, MEDIUM_BYTES), dropped, _lost(result, spec, rules), selected)


def lost_fields(run: Run, reply: Reply) -> bool:
    """Whether the last attempt was answered, and the caller got less than the action promises."""
    if run.attempts[-1]["outcome"] != "success":
        return False
    if reply.error or (reply.warnings and not reply.truncated):
        return True
    if type(sample := run.invocation.answer) is Sample:
        return sample.lost
    return _lost(run.data, run.action.spec, run.action.results)


def _lost(result: Any, spec: ActionSpec, rules: ResultRules) -> bool:
    if spec.response and spec.response.select and _is_hollow(result):
        return True
    return rules.misnamed(result)


def _is_hollow(value: Any) -> bool:
    if type(value) is list:
        return not value or _is_hollow(value[0])
    return all(map(_is_hollow, value.values())) if type(value) is dict else value is None


def with_answers(run: Run, reply: Reply, mask: Mask) -> list[dict[str, Any]]:
    """Copies of the attempts. One that failed has its `message`, and its `answer` if there was one."""
    attempts, action = [dict(each) for each in run.attempts], run.action
    for each in run.failed:
        message = each.failure.message[:MEDIUM_BYTES] + "…" * (len(each.failure.message) > MEDIUM_BYTES)
        # The reply has the last one's, and only there is it searched for marked fields.
        if each.number < len(attempts) - 1 and not action.output_marks:
            known = mask.knowing(named_in_error(message, None, action.not_secrets))
            attempts[each.number]["message"] = clip(known.clean(message), _MAX_MESSAGE)
        if each.invocation.answer is not None:
            sample, scrubber = _sample(each.invocation.answer), _scrubber(each.invocation, each.loan, mask)
            attempts[each.number]["answer"] = _excerpt(sample, action, scrubber, mask)
    if lost_fields(run, reply):
        answer = run.invocation.answer
        sample = _sample(run.data if answer is None else answer)
        if not isinstance(answer, Sample):
            sample = sample._replace(dropped=action.results.dropped(run.data), selected=run.data)
        attempts[-1]["answer"] = _excerpt(sample, action, _scrubber(run.invocation, run.loan, mask), mask)
    return attempts


def _scrubber(invocation: Invocation, loan: Loan | None, mask: Mask) -> Scrubber:
    return loan.lasting_scrubber(invocation.disguises) if loan else mask.credentials


def _sample(answer: Any) -> Sample:
    if isinstance(answer, Sample):
        return answer
    if not isinstance(answer, RawAnswer):
        return Sample(*cut_to_size(answer, MEDIUM_BYTES), [])
    label = answer.encoding or parse_mimetype(answer.content_type).parameters.get("charset")
    try:
        text = tolerant.decode(answer.start, label)[0]
    except tolerant.Undecodable:
        return Sample(f"[{answer.size} bytes]", False, [])
    if len(answer.start) < answer.size:
        return Sample(text.rstrip("\ufffd") + "…", True, [])
    if text.lstrip().startswith(("{", "[")):
        with suppress(jsonio.JsonError):
            return Sample(tolerant.loads(text)[0], False, [])
    return Sample(text, False, [])


def _excerpt(sample: Sample, action: Action, credentials: Scrubber, mask: Mask) -> dict[str, Any]:
    exempt, found = action.not_secrets, list[Any]()

    def text_of(leaf: Any) -> Any:
        if not isinstance(leaf, str):
            return leaf
        if leaf.endswith("…") and (start := credentials.begun_at(leaf[:-1])) is not None:
            leaf = f"{leaf[:start]}{REDACTED}…"
        return _without_named(leaf, found, exempt)

    hide_named(sample.selected, found, exempt)
    body, dropped = credentials.clean(legible_in([sample.body, sample.dropped]))
    body = jsonio.map_leaves(hide_named(body, found, exempt), text_of)
    dropped = jsonio.map_leaves(dropped, text_of)
    if action.output_marks:
        body = _outline(body, action, found)
    found += named_in_error(body if isinstance(body, str) else "", body, exempt)
    clean = mask.knowing([each for each in found if each not in (MASKED, REDACTED)]).clean
    body, cut = cut_to_size(clean(body), MAX_EXCERPT_BYTES)
    return {"body": body, "cut": cut or sample.cut, "dropped": [clip(n, _MAX_NAME) for n in clean(dropped)]}


def _without_named(text: str, found: list[Any], exempt: Container[str]) -> str:
    kept, end = [], 0
    for named in _NAMED.finditer(text):
        name = named["tag"] or named["key"]
        if named.start() >= end and is_secret_name(name) and fold(name) not in exempt:
            value = (_IN_ELEMENT if named["tag"] else _AFTER_KEY).match(text, named.end())
            if value and (secret := value[0].strip("\"'")) not in ("", "true", "false", "null", MASKED):
                found.append(secret)
                kept.append(text[end : named.end()] + value[0].replace(secret, MASKED, 1))
                end = value.end()
    return "".join([*kept, text[end:]])


def _outline(body: Any, action: Action, found: list[Any]) -> Any:
    """Names without values: in an answer that missed the schema, a marked value may stand anywhere.

    The system's own code, which `error_when` reads, is kept.
    """
    assert action.output_marks
    marked, rules = set(map(fold, action.output_marks.names)), action.spec.response
    codes = root_fields(rules.error_when) if rules and rules.error_when else ()

    def outline(value: Any, top: bool = False) -> Any:
        if isinstance(value, list):
            return [outline(child) for child in value]
        if not isinstance(value, dict):
            return None if value is None else MASKED
        shown = {}
        for key, child in value.items():
            if fold(key) in marked:
                found.append(child)
                shown[key] = MASKED
            elif top and key in codes and not isinstance(child, dict | list):
                shown[key] = child
            else:
                shown[key] = outline(child)
        return shown

    return outline(body, True)
