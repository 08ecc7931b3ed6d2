"""From a document's text to a manifest's text and a report. It opens no connection."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import get_args

from agent_reach.connectors.http.manifest import HttpManifest
from agent_reach.connectors.http.request import PLACEHOLDER, Method
from agent_reach.importers.openapi.answers import accepted_types, output_schema
from agent_reach.importers.openapi.bodies import Body
from agent_reach.importers.openapi.bundling import Bundler
from agent_reach.importers.openapi.document import Document, Json, Operation, Unusable, is_set, mapping, prose
from agent_reach.importers.openapi.downloads import file_types
from agent_reach.importers.openapi.effects import writing_word
from agent_reach.importers.openapi.inputs import Inputs, constant
from agent_reach.importers.openapi.leftovers import account_for, account_for_operation, leftovers
from agent_reach.importers.openapi.paging import page_rules
from agent_reach.importers.openapi.parameters import (
    Parameters,
    declared_parameters,
    schema_of,
    take_idempotency_header,
)
from agent_reach.importers.openapi.schemas import Schemas
from agent_reach.importers.openapi.security import Security
from agent_reach.importers.openapi.servers import VARIABLE, Servers
from agent_reach.importers.writing import comment, yaml_text
from agent_reach.manifest.documents import MAX_CHARACTERS
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import check_manifest, validated
from agent_reach.protocol import globs, jsonio

_MAX_OPERATIONS = 20_000
# Bytes of named schemas: for all actions together, and the least and the most for one.
_SCHEMAS, _LEAST, _MOST = 8 * 1024 * 1024, 2 * 1024, 96 * 1024
# Leaves a person room to edit.
_MAX_MANIFEST = MAX_CHARACTERS * 3 // 4
_ANY_ACTION = {
    "name": "any",
    "description": "Any.",
    "input_schema": {},
    "request": {"method": "GET", "path": "/"},
}
_MAX_NAME = 120
_MAX_DESCRIPTION = 1000


@dataclass
class Imported:
    manifest: str = ""
    actions: int = 0
    base_url: str = ""
    # For `credential set --file`, by the credential's name.
    credentials: dict[str, str] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)
    flagged: list[dict[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def report(self) -> Json:
        return {key: value for key, value in vars(self).items() if key != "manifest"}


def import_openapi(
    text: str,
    filename: str,
    *,
    name: str,
    base_url: str | None = None,
    include: Sequence[str] = (),
    folder: Path | None = None,
) -> Imported:
    """Raises `InvalidConnector` if no action comes of it. Takes seconds, so keep it off the event loop.

    `$ref`s are followed to the files under `folder`. A server gives none, and then no file is read.
    """
    document = Document(text, filename, folder)
    account_for(document, "the document", document.root)
    chosen = _chosen(document, filename, name, include)
    try:
        servers = Servers(document, list(chosen.values()), base_url)
    except Unusable as problem:
        raise InvalidConnector(f"{filename}: {problem}") from None
    security = Security(document, list(chosen.values()), name)
    head = _head(document, name, servers.base_url, security)
    builder = _ActionBuilder(document, servers, security, head, len(chosen))
    result = Imported(base_url=servers.base_url, credentials=security.credential_files(servers.base_url))
    pieces = [_head_text(head, servers.base_url), "actions:\n"]
    room = _MAX_MANIFEST
    for action, operation in chosen.items():
        try:
            if room < 0:
                raise Unusable("the manifest is full; choose fewer operations with --include")
            written = builder.text(action, operation)
        except Unusable as problem:
            result.skipped.append({"operation": operation.label, "reason": str(problem)})
            pieces += ["\n", comment(f"SKIPPED {operation.label}: {problem}"[:500])]
            continue
        room -= len(written.encode())
        result.actions += 1
        result.flagged += [{"action": action, "reason": note} for note in operation.notes]
        pieces += ["\n", *(comment(f"CHECK: {note}") for note in operation.notes), written]
    if not result.actions:
        reasons = (f"{filename}: {each['operation']}: {each['reason']}" for each in result.skipped[:20])
        raise InvalidConnector(f"{filename}: no operation could be imported", *reasons)
    result.warnings = [*servers.warnings(), *_auth_warnings(security), *leftovers(document)]
    result.manifest = "".join([*map(comment, result.warnings), *pieces])
    return result


class _ActionBuilder:
    def __init__(
        self, document: Document, servers: Servers, security: Security, head: Json, count: int
    ) -> None:
        self._servers = servers
        self._document, self._security, self._head = document, security, head
        self._schemas = Schemas(document)
        self._bundler = Bundler(self._schemas, min(max(_SCHEMAS // count, _LEAST), _MOST))

    def text(self, name: str, operation: Operation) -> str:
        """An action that registering will accept."""
        self._document.reading = operation.label
        try:
            action = self._action(name, operation)
            jsonio.check_depth({"actions": [action]})
            check_manifest(validated(HttpManifest, self._head | {"actions": [action]}, lambda _: ""))
            return yaml_text([action])
        except InvalidConnector as problem:
            raise Unusable(str(problem).partition("actions[0].")[2] or str(problem)) from None
        except (jsonio.TooDeep, UnicodeError) as problem:
            raise Unusable(f"it cannot be written in a manifest ({problem})") from None

    def _action(self, name: str, operation: Operation) -> Json:
        document, schemas = self._document, self._schemas
        if operation.method == "*":
            document.follow(operation.spec)
        if operation.method not in get_args(Method):
            raise Unusable(f"the gateway does not send {operation.method} requests")
        action: Json = {"name": name, "description": description(operation)}
        if operation.tags:
            action["capability_tags"] = operation.tags
        if word := writing_word(operation):
            action["effect"] = "write"
            operation.note(
                f"This {operation.method} looks like a write ({word}), so it is imported as one. "
                "If it changes nothing, remove `effect`."
            )
        inputs = Inputs(operation.method)
        declared = self._security.without_credential(declared_parameters(document, operation))
        is_read = operation.method in ("GET", "HEAD", "QUERY") and "effect" not in action
        if not is_read and (key := take_idempotency_header(declared)):
            # A document does not say how long keys are kept, so whether to send twice is left to a person.
            action |= {"effect": "write", "idempotency_header": key["name"]}
            rules = schemas.convert(schema_of(key))
            if "pattern" in rules or rules.get("format") == "uuid" or rules.get("maxLength", 32) < 32:
                operation.note(
                    f"The gateway sends 32 hex digits as {key['name']}, which may not be the form asked for."
                )
        Parameters(document, schemas, operation, inputs).add(declared)
        Body(document, schemas, operation, inputs).add(declared)
        self._security.check(operation)
        account_for_operation(document, operation)
        inputs.request["path"] = self._servers.prefix(operation) + inputs.request["path"]
        action["request"] = inputs.request
        if (
            is_read
            and operation.method == "GET"
            and (rules := page_rules(document, schemas, operation, declared, inputs))
        ):
            action["response"] = action.get("response", {}) | rules
        action["input_schema"] = self._bundler.bundle(inputs.schema(), operation)
        if (types := file_types(document, schemas, operation)) is not None:
            action["response"] = action.get("response", {}) | {"file": True}
            accept = ", ".join([*types, "*/*;q=0.8"]) if types else ""
        else:
            accept = accepted_types(document, operation)
            if output := output_schema(document, schemas, operation):
                action["output_schema"] = output
        if accept and "accept" not in map(str.lower, inputs.request.get("headers", ())):
            inputs.request.setdefault("headers", {})["Accept"] = constant(accept)
        return action


def _chosen(document: Document, filename: str, name: str, include: Sequence[str]) -> dict[str, Operation]:
    operations = list(islice(document.operations(), _MAX_OPERATIONS + 1))
    if not operations:
        raise InvalidConnector(f"{filename}: the document has no operations under `paths`")
    if len(operations) > _MAX_OPERATIONS:
        raise InvalidConnector(f"{filename}: the document has over {_MAX_OPERATIONS} operations; split it")
    # Named before any is left out, so that a name does not depend on what else is included.
    named = dict(zip(action_names(name, operations), operations, strict=True))
    wanted = globs.any_of(include or ["*"]).match
    chosen = {
        action: each
        for action, each in named.items()
        if any(
            map(wanted, (action, action.removeprefix(f"{name}."), each.id, each.path, each.label, *each.tags))
        )
    }
    if not chosen:
        raise InvalidConnector(
            f"{filename}: --include matches no operation. It takes an action's name, an operationId, "
            f"a tag or a path, such as '{operations[0].path}*'"
        )
    return chosen


def _head(document: Document, name: str, base_url: str, security: Security) -> Json:
    head: Json = {"kind": "http", "name": name, "version": "1.0.0"}
    if title := prose(mapping(document.root.get("info")).get("title"), 200):
        head["description"] = title.encode(errors="replace").decode()
    if security.auth:
        head["auth"] = security.auth if security.auth[1:] else security.auth[0]
    # A variable has no value until the manifest is registered.
    head["base_url"] = "http://localhost" if VARIABLE.search(base_url) else base_url
    validated(HttpManifest, head | {"actions": [_ANY_ACTION]}, lambda _: "the manifest cannot be made")
    return head


def _head_text(head: Json, base_url: str) -> str:
    rest = yaml_text({key: value for key, value in head.items() if key != "base_url"})
    return f"{rest}base_url: {json.dumps(base_url, ensure_ascii=False)}\n"


def _auth_warnings(security: Security) -> list[str]:
    if security.is_unused:
        return ["No security scheme is both asked for and supported. Add `auth` if it is needed."]
    return [
        f"The credential {auth['credential']} is sent as the whole Authorization header. "
        "If the system wants a word such as Bearer before it, set `auth.prefix`."
        for auth in security.auth
        if auth.get("header", "").lower() == "authorization"
    ]


def action_names(connector: str, operations: list[Operation]) -> list[str]:
    """An id that several operations share names none of them, so that their order does not matter."""
    ids = [_tidy(operation.id.replace("/", ".")) for operation in operations]
    uses = Counter(ids)
    names: dict[str, None] = {}
    for operation, own in zip(operations, ids, strict=True):
        route = PLACEHOLDER.sub(r"by_\1", operation.path)
        stem = own if own and uses[own] == 1 else f"{operation.method.lower()}_{route}"
        stem = _tidy(f"{connector}.{stem}"[:_MAX_NAME])
        spellings = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        names[next(name for name in spellings if name not in names)] = None
    return list(names)


def description(operation: Operation) -> str:
    spec = operation.spec if operation.spec.keys() & {"summary", "description"} else operation.path_item
    summary, details = prose(spec.get("summary"), 300), prose(spec.get("description"), _MAX_DESCRIPTION)
    if details.lower().startswith(summary.lower().rstrip(".")):
        summary = ""
    elif details and summary[-1] not in ".!?:。！？：":
        summary += "." if summary.isascii() else "。"
    warning = "Deprecated. " if is_set(operation.spec.get("deprecated")) else ""
    return prose(warning + (f"{summary} {details}".strip() or operation.label), _MAX_DESCRIPTION)


def _tidy(text: str) -> str:
    text = re.sub(r"(?:[^\w.-]|_)+", "_", text)
    return re.sub(r"[_.]*\.[_.]*", ".", text).strip("_.-")
