"""Writes the pages of the reference whose texts are in the code. `make docs` runs it."""

import ast
import inspect
import itertools
import json
import re
from collections import Counter

import typer

from agent_reach.authoring.schemas import manifest_schema, policy_schema
from agent_reach.cli.main import cli
from agent_reach.protocol.error_codes import ERROR_CODES
from agent_reach.protocol.replies import REFUSALS
from agent_reach.server.settings import Settings
from tests.support.docs import ROOT, anchor

FOLDER = ROOT / "docs/reference"

COMMANDS = """\
`agent-reach` runs the gateway and manages it. This page has what `--help` says of each command.
[Operating](operating.md#the-command-line) says how a command finds the gateway.

Options that many commands share are not repeated below. A command with `[--json]` can print one JSON
value, for programs. One with `[LIST OPTIONS]` takes these, which [Lists](operating.md#lists) explains:"""

SETTINGS = """\
The gateway reads its settings from environment variables when it starts, and needs none of them to run.
An empty variable counts as unset, and a wrong value stops the start with a message that names it.
Durations are in seconds, and the items of a list are separated by commas. Addresses, ports and the number
of workers are [options of `serve`](commands.md#serve).

One more variable, `AGENT_REACH_HOME`, names the [home folder](operating.md#the-home-folder), which holds
the files that are named below. The [command line](operating.md#the-command-line) and the [SDK](sdk.md)
have variables of their own."""

KEYS = """\
This page lists every key of a [manifest](manifests.md), the file that describes an outside system, and of
a [policy](policy.md). Your editor can show the same texts as you type: [`agent-reach
schema`](commands.md#schema) prints them as a JSON Schema. Durations are in seconds, and an expression is
[JMESPath](expressions.md)."""

ERRORS = """\
When a call does not succeed, its [reply](api.md#the-reply) has a `status`, which says what happened to
the outside system, and an `error.code`, which says why. Read the status first, because it decides whether
a repeat is safe:

- After `rejected`, `business_error` or `system_error`, nothing was changed. The column "Retry" says
  whether the same call can then succeed: "later" means once a person has acted. For one reply, go by its
  `error.retryable`.
- After `unknown`, a write may have happened, whatever the code. Repeat it only if `error.retryable` is
  true, and under the same [idempotency key](retries.md#idempotency-keys). Otherwise wait until it is
  [settled](reconciliation.md).
- After `partial`, some of the work was done and stays in place.

The statuses below are the usual ones. Once one attempt of a write may have taken effect, any later
failure is `unknown`. A workflow ends with the code of the step that failed, and is `partial` if it leaves
effects behind. Only `rejected` has an HTTP status of 400 or more: the other failures come with a 200."""

KIND_PAGES = {"http": "http-requests.md", "workflow": "workflows.md"}
BOUNDS = {"ge": "at least", "gt": "above", "le": "at most"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def page(title, source, *parts):
    return "\n\n".join([f"# {title}", f"<!-- `make docs` writes this page from {source}. -->", *parts]) + "\n"


def prose(text):
    """A text for a terminal or an editor, in which nothing but backticks is Markdown."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*<$])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def shown(value):
    if value is None or value in ("", [], (), {}):
        return ""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return f"`{json.dumps(value) if isinstance(value, bool | list | dict) else value}`"


def default_and_meaning(value, text):
    """A default that is no plain value is told at the end of the text."""
    meaning, _, told = text.partition(" Default: ")
    return [told.removesuffix(".") or shown(value), meaning]


def commands(group=None, path=()):
    """Each command and group below `agent-reach`, with the words that name it."""
    below = (group or typer.main.get_command(cli)).commands
    for name in sorted(below, key=lambda name: (hasattr(below[name], "commands"), name)):
        if not below[name].hidden:
            yield (*path, name), below[name]
            if hasattr(below[name], "commands"):
                yield from commands(below[name], (*path, name))


def _is_option(param):
    return param.opts[0].startswith("-")


def _written(param):
    if not _is_option(param):
        return (param.metavar or param.name).strip("[].").upper() + "..." * (param.nargs == -1)
    return " / ".join(param.opts + param.secondary_opts) + ("" if param.is_flag else " VALUE")


def _params_table(params):
    rows = []
    for param in params:
        default, meaning = default_and_meaning(param.default or None, prose(param.help or ""))
        default = "`0`" if param.default is not False and param.default == 0 else default
        if param.multiple and not re.search("repeat", meaning, re.I):
            meaning += " It can be repeated."
        if param.envvar:
            meaning += f" `{param.envvar}` sets it too."
        rows.append([f"`{_written(param)}`", "required" if param.required else default, meaning])
    return table(["Argument or option", "Default", "Meaning"], rows)


def commands_page():
    found = dict(commands())
    paging = [
        each for each in found["app", "list"].params if each.name in ("search", "sort", "limit", "after")
    ]
    shared = {(each.name, each.help) for each in paging}
    index = [[f"[`{p[0]}`](#{p[0]})", prose(each.help)] for p, each in found.items() if len(p) == 1]
    parts = [COMMANDS, _params_table(paging), "These are the commands, and the groups of commands:"]
    parts.append(table(["Command", "Purpose"], index))
    for path, command in found.items():
        parts += [f"{'#' * (len(path) + 1)} {' '.join(path)}", prose(command.help)]
        if hasattr(command, "commands"):
            continue
        params = [each for each in command.params if not each.hidden]
        pages = shared <= {(each.name, each.help) for each in params}
        as_json = [each for each in params if each.opts == ["--json"]]
        own = [
            each
            for each in params
            if each not in as_json and not (pages and (each.name, each.help) in shared)
        ]
        usage = [
            _written(each) if each.required else f"[{_written(each)}]"
            for each in own
            if each.required or not _is_option(each)
        ]
        usage += ["[OPTIONS]"] * any(_is_option(each) and not each.required for each in own)
        usage += ["[LIST OPTIONS]"] * pages + ["[--json]"] * len(as_json)
        parts += [" ".join(["    agent-reach", *path, *usage]), *([_params_table(own)] if own else [])]
    return page("Commands", "the help texts in src/agent_reach/cli", *parts)


def setting_texts():
    """Read from the source, as Python keeps no docstring of a field."""
    body = ast.parse(inspect.getsource(Settings)).body[0].body
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def settings_page():
    texts, rows = setting_texts(), []
    for name, field in Settings.model_fields.items():
        value = field.default
        if isinstance(value, tuple):
            value = ",".join(f"{each:g}" for each in value)
        default, meaning = default_and_meaning(value, texts.get(name, ""))
        bounds = [
            f"{words} {getattr(each, bound):,.0f}"
            for each in field.metadata
            for bound, words in BOUNDS.items()
            if hasattr(each, bound)
        ]
        meaning += f" The value must be {' and '.join(bounds)}." if bounds else ""
        rows.append([f"`AGENT_REACH_{name.upper()}`", default or "none", meaning])
    body = table(["Variable", "Default", "Meaning"], rows)
    return page("Settings", "src/agent_reach/server/settings.py", SETTINGS, body)


class KeyTables:
    """A section for each object of a schema, named after the key under which it is first met."""

    def __init__(self, definitions, titles):
        self.definitions = definitions
        self.titles = titles
        self.waiting = []

    def type_of(self, schema, path):
        if "$ref" in schema:
            return self._link(schema["$ref"].rpartition("/")[2], path)
        if options := schema.get("anyOf") or schema.get("allOf"):
            # Null is the same as leaving a key out, and any value may be a ${VARIABLE}.
            real = [
                o for o in options if o.get("type") != "null" and not o.get("pattern", "").startswith(r"\$")
            ]
            return " or ".join(dict.fromkeys(self.type_of(each, path) for each in real))
        if "enum" in schema or "const" in schema:
            return ", ".join(map(shown, schema.get("enum") or [schema["const"]]))
        kind = schema.get("type", "any")
        kind = kind[0] if isinstance(kind, list) else kind
        inner = schema.get("items") or schema.get("additionalProperties")
        inner = inner or next(iter(schema.get("patternProperties", {}).values()), None)
        name = {"array": "list", "object": "map"}.get(kind, kind)
        if not isinstance(inner, dict):
            return name
        items = self.type_of(inner, path)
        return f"{name} of ({items})" if " or " in items else f"{name} of {items}"

    def _link(self, name, path):
        tag = self.definitions[name]["properties"].get("type", {})
        tags = " or ".join(map(str, re.findall(r"`(\w+)`", self.type_of(tag, path))))
        if name not in self.titles:
            kind, _, keys = path.partition(":")
            title = f"`{keys}`" + (f" of type {tags}" if tags else "")
            self.titles[name] = f"{title} in {kind}" if title in self.titles.values() else title
            self.waiting.append((name, f"{path}."))
        return f"[{tags or 'object'}](#{anchor(self.titles[name])})"

    def table(self, model, path, keys):
        rows = []
        for key in keys:
            schema = model["properties"][key]
            default, meaning = default_and_meaning(
                schema.get("default"), prose(schema.get("description", ""))
            )
            if isinstance(schema.get("default"), dict) and "allOf" in schema:
                default = ""  # Its own table has the defaults.
            default = "required" if key in model.get("required", ()) else default
            rows.append([f"`{key}`", self.type_of(schema, path + key), default, meaning])
        return table(["Key", "Type", "Default", "Meaning"], rows)

    def nested(self, action_keys=()):
        """The sections of the objects that the tables so far have linked to."""
        waiting, self.waiting = self.waiting, []
        for name, path in waiting:
            model = self.definitions[name]
            yield f"### {self.titles[name]}"
            keys = list(model["properties"])
            if action_keys and set(action_keys) <= set(keys):
                yield "It takes the keys of [every action](#every-action), and these:"
                keys = [key for key in keys if key not in action_keys]
            yield self.table(model, path, keys)
            yield from self.nested(action_keys)


def _common(models):
    """The keys that all of the models have, each as most of them have it."""
    keys = [key for key in models[0]["properties"] if all(key in each["properties"] for each in models)]
    usual = {
        key: Counter(json.dumps(each["properties"][key]) for each in models).most_common(1) for key in keys
    }
    return {
        "properties": {key: json.loads(usual[key][0][0]) for key in keys},
        "required": [
            key for key in keys if sum(key in each["required"] for each in models) > len(models) / 2
        ],
    }


def _own(model, common):
    """The keys that a kind adds, or has in another form."""
    return [
        key
        for key, schema in model["properties"].items()
        if schema != common["properties"].get(key)
        or (key in model["required"]) != (key in common["required"])
    ]


def keys_page():
    schema, policy = manifest_schema(), policy_schema()
    definitions, titles, connectors, actions = schema["definitions"], {}, {}, {}
    for case in schema["allOf"]:
        kind = case["if"]["properties"]["kind"]["const"]
        connectors[kind] = connector = definitions[case["then"]["$ref"].rpartition("/")[2]]
        listed = connector["properties"]["actions"]
        actions[kind] = definitions[listed["items"]["$ref"].rpartition("/")[2]]
        listed["items"] = {"type": "actions"}
        connector["properties"]["kind"] = schema["properties"]["kind"]
        del connector["properties"]["$schema"]
    assert list(connectors) == schema["properties"]["kind"]["enum"], "Install every extra first: make setup"
    connector, action = _common(list(connectors.values())), _common(list(actions.values()))
    tables = KeyTables(definitions, titles)
    contents = [f"[{kind}](#the-{kind}-kind)" for kind in connectors]
    parts = [
        KEYS,
        "A manifest has the keys of [every connector](#every-connector) and [every action](#every-action),\n"
        f"and those of its kind: {', '.join(contents)}.\nThe keys of [policies](#policies) come last.",
        "## Every connector",
        "These stand at the top of a manifest. A timeout or size here holds for each action that sets none.",
        tables.table(connector, ":", connector["properties"]),
        *tables.nested(),
        "## Every action",
        "These stand in each entry of `actions`.",
        tables.table(action, ":", action["properties"]),
        *tables.nested(),
    ]
    for kind in connectors:
        guide = KIND_PAGES.get(kind, f"kinds/{kind}.md")
        parts += [f"## The {kind} kind", f"[Its page]({guide}) has examples."]
        for where, model, common in (
            ("connector", connectors[kind], connector),
            ("action", actions[kind], action),
        ):
            if own := _own(model, common):
                parts += [f"Each {where} adds or changes these keys:", tables.table(model, f"{kind}:", own)]
        parts += tables.nested(action["properties"])
    tables = KeyTables(policy["definitions"], {})
    keys = [key for key in policy["properties"] if key != "$schema"]
    parts += ["## Policies", "These stand at the top of a policy's file.", tables.table(policy, ":", keys)]
    parts += tables.nested()
    return page("Manifest and policy keys", "the models and src/agent_reach/authoring/key_help.py", *parts)


def errors_page():
    rows = []
    for code, entry in sorted(ERROR_CODES.items()):
        statuses = [
            f"`{status}` ({REFUSALS[code] if status == 'rejected' else 200})" for status in entry.statuses
        ]
        rows.append([f"`{code}`", ", ".join(statuses), entry.retry, entry.meaning, entry.remedy])
    body = table(["Code", "Status (HTTP)", "Retry", "Meaning", "What to do"], rows)
    return page("Error codes", "src/agent_reach/protocol/error_codes.py", ERRORS, body)


PAGES = {
    "commands.md": commands_page,
    "settings.md": settings_page,
    "manifest-keys.md": keys_page,
    "errors.md": errors_page,
}

if __name__ == "__main__":
    for name, write in PAGES.items():
        (FOLDER / name).write_text(write())
