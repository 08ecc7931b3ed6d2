"""Small inputs that would take long: patterns, expressions and schemas. And the largest manifests."""

import json
from typing import Any

from benchmarks.stage import Stage, require, scene

PASSWORD = "(?=.*[0-9]|.*!)(?=.*[A-Z]).{8,}"
# One match against the text takes about a millisecond.
DOUBLING, SLOW = "^(?=a)(?:(a|aa)+$|a)", "a" * 18 + "!"
DOUBLED = " | ".join(["[@,@]"] * 26)
TOO_LONG = "too long to check"


def action(name: str = "thing.do", method: str = "POST", **keys: Any) -> dict[str, Any]:
    request = {"method": method, "path": "/"}
    return {"name": name, "description": "Do the thing.", "request": request, "input_schema": {}, **keys}


def manifest(url: str, actions: list[Any], version: str = "1.0.0") -> str:
    return json.dumps(
        {"kind": "http", "name": "odd", "version": version, "base_url": url, "actions": actions}
    )


def call(stage: Stage, params: Any, answer: Any, status: str, words: str = "", **keys: Any) -> str:
    key = stage.tenant("busy", manifest(stage.serve_body(json.dumps(answer).encode()), [action(**keys)]))
    with stage.watched():
        reply = stage.invoke(key, "thing.do", params, metadata={"wait": 120})
    require(reply["status"] == status and words in json.dumps(reply), reply)
    return f"`{status}`"


def param_scene(name: str, schema: Any, value: Any, status: str = "rejected", words: str = TOO_LONG) -> None:
    wrapped = {"type": "object", "properties": {"v": schema}}
    scene(name)(lambda stage: call(stage, {"v": value}, {}, status, words, input_schema=wrapped))


def nested_unevaluated(depth: int) -> Any:
    inner = nested_unevaluated(depth - 1) if depth else {"properties": {"a": {}}}
    return {"allOf": [inner], "unevaluatedProperties": False}


param_scene("pattern-look-ahead", {"pattern": PASSWORD}, "a" * 150_000)
param_scene("pattern-many-texts", {"items": {"pattern": DOUBLING}}, [SLOW] * 5000)
param_scene("pattern-keys", {"patternProperties": {DOUBLING: {}}}, {f"{SLOW}{n}": 1 for n in range(3500)})
param_scene("schema-union", {"items": {"anyOf": [{"maximum": -n} for n in range(3000)] + [{}]}}, [1] * 40_000)
param_scene("schema-unique", {"uniqueItems": True}, [10**30 + n for n in range(3500)], "success", "")
param_scene("schema-unevaluated", nested_unevaluated(26), {"a": 1}, "success", "")


@scene("pattern-result")
def pattern_result(stage: Stage) -> str:
    return call(stage, {}, [SLOW] * 5000, "success", TOO_LONG, output_schema={"items": {"pattern": DOUBLING}})


@scene("expression-doubled")
def doubled(stage: Stage) -> str:
    return call(stage, {}, [1] * 30_000, "success", "too many steps", response={"select": DOUBLED})


@scene("expression-guard")
def guard(stage: Stage) -> str:
    when = {"when": f"length(params | {DOUBLED} | {'[*]' * 26}) < `0`"}
    return call(stage, {"v": "a" * 100_000}, {}, "accepted", "must approve", approval=when)


@scene("expression-honest")
def honest(stage: Stage) -> str:
    rows = [{"id": n, "name": f"Harbour Books {n}", "tags": ["a", "b"], "open": True} for n in range(200_000)]
    select = {"select": "sort_by([?open && contains(tags, 'a')], &name)[*].{id: id, name: name}"}
    return call(stage, {}, rows, "success", "Harbour Books 0", method="GET", response=select, timeout=120)


def life_of(stage: Stage, actions: list[Any]) -> str:
    """Registering, comparing, linting, listing, searching and a first call."""
    url, key = stage.serve_body(b"{}"), stage.tenant("busy")
    first, second = (manifest(url, actions, version) for version in ("1.0.0", "1.0.1"))
    with stage.watched():
        stage.admin("POST", "connectors", tenant="busy", filename="odd.json", text=first)
        stage.admin("POST", "diff", tenant="busy", filename="odd.json", text=second)
        stage.admin("GET", "lint?tenant=busy")
        for path in ("/v1/tools?format=anthropic", "/v1/tools/search?q=" + "thing+" * 1000):
            require((answer := stage.ask(key, "GET", path)).is_success, answer.text)
        require((reply := stage.invoke(key, actions[0]["name"]))["status"] == "success", reply)
    return f"{len(actions):,} actions in {len(first) / 2**20:.1f} MiB"


def fields(count: int, **keys: Any) -> dict[str, Any]:
    field = {"type": "string", "description": "One of the things that this action can be told.", **keys}
    return {"type": "object", "properties": {f"field_{n}": field for n in range(count)}}


@scene("manifest-actions")
def many_actions(stage: Stage) -> str:
    schemas = {"input_schema": fields(8), "output_schema": fields(8)}
    return life_of(stage, [action(f"thing.do{n}", **schemas) for n in range(9000)])


@scene("manifest-schemas")
def wide_schemas(stage: Stage) -> str:
    schemas = {"input_schema": fields(4990, default="a"), "output_schema": fields(4990)}
    return life_of(stage, [action(f"thing.do{n}", **schemas) for n in range(15)])


@scene("manifest-patterns")
def many_patterns(stage: Stage) -> str:
    patterns = {f"p{n}": {"pattern": rf"(?i)[\p{{L}}\p{{N}}]{{{n % 150}}}x|{n}"} for n in range(300)}
    return life_of(stage, [action(input_schema={"properties": patterns})])


@scene("manifest-yaml")
def long_yaml(stage: Stage) -> str:
    """As many values as a file may have. It is refused only once it has been read."""
    stage.tenant("busy")
    text = "kind: http\nodd:\n" + "".join(f"- key{n}: the value of it\n" for n in range(330_000))
    with stage.watched():
        answer = stage.ask_admin("POST", "connectors", tenant="busy", filename="odd.yaml", text=text)
    require("unknown key" in answer.text, answer.text)
    return f"{len(text) / 2**20:.1f} MiB read"


@scene("manifest-values")
def many_values(stage: Stage) -> str:
    """Files that are refused: tiny values by the million, and aliases of aliases."""
    aliases = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
    files = {"lists.json": '{"kind":"http","a":[' + "[[]]," * 3_000_000 + "1]}", "aliases.yaml": aliases}
    stage.tenant("busy")
    with stage.watched():
        for filename, text in files.items():
            answer = stage.ask_admin("POST", "connectors", tenant="busy", filename=filename, text=text)
            require(answer.status_code == 400, answer.text)
    return "refused"
