"""Runs a manifest's `examples`, and says where each differs from what it expects."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_plus, urlsplit

from agent_reach.authoring.answers import answer_of
from agent_reach.authoring.trial import Bench, Trial
from agent_reach.connectors.base import UnusableAnswer
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.manifest.models import Example, ExpectedRequest
from agent_reach.protocol import jsonio

Difference = dict[str, Any]
# A key that one side lacks. Its difference has no `expected`, or no `actual`.
_ABSENT: Any = object()


async def tested(bench: Bench) -> dict[str, Any]:
    """Raises `InvalidConnector`."""
    results, untested = [], []
    for manifest in bench.manifests:
        untested += [each.name for each in manifest.actions if not (each.examples or each.internal)]
        for path, action, example in manifest.examples():
            problem, differences = await _outcome(bench, action, example, getattr(manifest, "base_url", None))
            passed = not (problem or differences)
            results.append(
                {
                    "action": action,
                    "example": example.name or f"example {int(path[-1]) + 1}",
                    "passed": passed,
                    "at": None if passed else bench.locate(path),
                    "problem": problem,
                    "differences": differences,
                }
            )
    failed = sum(not each["passed"] for each in results)
    counts = {"passed": len(results) - failed, "failed": failed}
    return {"ok": bool(results) and not failed, **counts, "examples": results, "untested": untested}


async def _outcome(
    bench: Bench, action: str, example: Example, base_url: str | None
) -> tuple[str | None, list[Difference]]:
    written = example.model_fields_set
    about_reply = written & {"answer", "status", "data", "error", "meta"}
    if not (about_reply or (example.request and example.request.model_fields_set)):
        return "It expects nothing. Add `request`, or `answer` and `data`.", []
    try:
        answer = answer_of(example.answer) if "answer" in written else None
        trial = await bench.trial(action, example.params, example.caller, answer)
    except UnusableAnswer as problem:
        return f"Its answer cannot be used: {problem}.", []
    differences = list(_of_request(example.request, trial, base_url or "")) if example.request else []
    if trial.reply is not None:
        differences += _of_reply(example, trial.reply.to_dict())
    elif about_reply:
        return " ".join(["There is no reply to compare without a whole `answer`.", *trial.notes]), differences
    return None, differences


def _of_request(expected: ExpectedRequest, trial: Trial, base_url: str) -> Iterator[Difference]:
    if (request := trial.request) is None:
        yield {"path": "request", "expected": expected.as_json(exclude_unset=True)}
        return
    if expected.method is not None and expected.method.upper() != request["method"].upper():
        yield from _between("request.method", expected.method, request["method"])
    if expected.url is not None:
        forms = [request["url"]]
        if expected.url.startswith("/") and base_url:
            origin = "://".join(urlsplit(forms[0])[:2])
            whole = forms[0].removeprefix(origin)
            forms = [whole.removeprefix(urlsplit(base_url).path.rstrip("/")), whole]
        if not any(_is_address(expected.url, form) for form in forms):
            yield from _between("request.url", expected.url, forms[0])
    sent = {name.lower(): value for name, value in request["headers"].items()}
    for name, value in expected.headers.items():
        found = sent.get(name.lower(), None if value is None else _ABSENT)
        # YAML reads `X-Version: 2` as a number.
        if not (base_url and value is not None and found == jsonio.text(value)):
            yield from _between(f"request.headers.{name}", value, found)
    if "body" in expected.model_fields_set:
        yield from _between("request.body", expected.body, request["body"])


def _is_address(expected: str, sent: str) -> bool:
    """A credential in the query may be left out, as one in a header may."""
    wanted, (path, pairs) = _address(expected), _address(sent)
    return wanted in ((path, pairs), (path, [pair for pair in pairs if pair[1:] != [REDACTED]]))


def _address(url: str) -> tuple[str, list[list[str]]]:
    """The order of a query's names and its escapes do not count. A path's do: `%2F` is not `/`."""
    path, _, query = url.partition("?")
    pairs = [list(map(unquote_plus, pair.split("=", 1))) for pair in query.split("&") if pair]
    return path, sorted(pairs, key=lambda pair: pair[0])


def _of_reply(example: Example, reply: dict[str, Any]) -> Iterator[Difference]:
    error = reply["error"]
    if (example.status or example.error is None) and reply["status"] != (example.status or "success"):
        yield from _between("status", example.status or "success", reply["status"])
        if error and example.error is None:
            yield {"path": "error", "actual": {key: error[key] for key in ("code", "message")}}
            return
    if example.error is not None:
        expected = example.error.as_json(exclude_unset=True)
        if error is None:
            yield {"path": "error", "expected": expected}
        for key, value in expected.items() if error else ():
            if not (key == "message" and value and value in error[key]):
                yield from _between(f"error.{key}", value, error[key])
    if "data" in example.model_fields_set:
        yield from _between("data", example.data, reply["data"])
    for key, value in example.meta.items():
        yield from _between(f"meta.{key}", value, (reply["meta"] or {}).get(key))


def _between(path: str, expected: Any, actual: Any) -> Iterator[Difference]:
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in expected | actual:
            yield from _between(f"{path}.{key}", expected.get(key, _ABSENT), actual.get(key, _ABSENT))
    elif isinstance(expected, list) and isinstance(actual, list):
        for index in range(max(len(expected), len(actual))):
            pair = (side[index] if index < len(side) else _ABSENT for side in (expected, actual))
            yield from _between(f"{path}[{index}]", *pair)
    elif expected != actual or isinstance(expected, bool) != isinstance(actual, bool):
        sides = {"expected": expected, "actual": actual}
        yield {"path": path} | {name: value for name, value in sides.items() if value is not _ABSENT}
