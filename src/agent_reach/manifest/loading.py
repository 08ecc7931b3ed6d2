"""From a file's text to a checked manifest, or to problems that each name a line, a cause and a fix."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agent_reach.manifest.checking import problems_of
from agent_reach.manifest.documents import Lines, Path, read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.foreign import foreign_format
from agent_reach.manifest.models import ActionSpec, Manifest
from agent_reach.manifest.names import nearest
from agent_reach.schema.compiling import declared_properties
from agent_reach.schema.spelling import slips
from agent_reach.schema.usable import schema_problems

Locate = Callable[[Path], str]
"""Takes a path such as `("actions", 0, "input_schema")` and gives its `file:line`."""

_Model = TypeVar("_Model", bound=BaseModel)
_Problem = tuple[Path, str]
_MAX_PROBLEMS = 20
_MAX_VALUES = 10_000
_MEASURED_APART = ("actions", "input_schema", "output_schema", "examples")
_EXPECTED = {
    "dict_type": "keys with values",
    "model_type": "keys with values",
    "model_attributes_type": "keys with values",
    "list_type": "a list, such as [a, b]",
    "sequence_str": "a list",
    "is_instance_of": "a list",
    "float_parsing": "a number with no unit",
}


def read_manifest(
    text: str, filename: str, kinds: list[str], model_of: Callable[[str], type[Manifest]]
) -> Manifest:
    """Raises `InvalidConnector`. A large YAML file takes seconds, so call it outside the event loop."""
    if advice := foreign_format(text):
        raise InvalidConnector(f"{filename}: {advice}")
    document, locate = read_document(text, filename), locator(text, filename)
    kind = document.get("kind")
    if kind not in kinds:
        raise InvalidConnector(f"{locate(['kind'])}: {_wrong_kind(document, kinds)}")
    try:
        model = model_of(kind)
    except InvalidConnector as error:
        raise InvalidConnector(f"{locate(['kind'])}: {error}") from None
    if oversized := list[_Problem](model.oversized(document)):
        raise _invalid(oversized, locate)
    manifest = validated(model, document, locate)
    check_manifest(manifest, locate)
    # An MCP server wrote its own schemas, and its user cannot mend them.
    if kind != "mcp" and (mistyped := list(_slips(manifest))):
        raise _invalid(mistyped, locate)
    return manifest


def locator(text: str, filename: str) -> Locate:
    lines = cache(lambda: Lines(text, filename))
    return lambda path: f"{filename}:{lines().of(path)}"


def validated(model: type[_Model], document: dict[str, Any], locate: Locate) -> _Model:
    """`model.model_validate`, with its errors put as problems for the file's author."""
    # It tells an editor where the file's JSON Schema is.
    document = {key: value for key, value in document.items() if key != "$schema"}
    try:
        return model.model_validate(document)
    except ValidationError as error:
        raise _invalid(_explained(error.errors(include_url=False), model, document), locate) from None


def check_manifest(manifest: Manifest, locate: Locate | None = None) -> None:
    """Raises `InvalidConnector` for what the models cannot see: unusable schemas, aliases and names."""
    problems: list[_Problem] = [
        (("actions", index, *path), cause)
        for index, action in enumerate(manifest.actions)
        for path, cause in (*_schema_problems(action), *_alias_problems(action))
    ]
    problems += _overlong(manifest)
    # These read the schemas, which must be usable first.
    problems = problems or list(manifest.mistakes())
    locate = locate or (lambda _: manifest.name)
    if problems:
        raise _invalid(problems, locate)
    check_names(manifest, {}, locate)


def check_names(manifest: Manifest, others: Mapping[str, ActionSpec], locate: Locate) -> list[str]:
    """`others` are the actions of other connectors. Gives warnings, and raises `InvalidConnector`."""
    named = {**others, **{action.name: action for action in manifest.actions}}
    refused: list[_Problem] = []
    doubted: list[_Problem] = []
    for index, action in enumerate(manifest.actions):
        for path, cause, severity, _ in problems_of(action, named):
            (doubted if severity == "possible" else refused).append((("actions", index, *path), cause))
    if refused:
        raise _invalid(refused, locate)
    return list(_invalid(doubted, locate).problems)


def path_text(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]


def _invalid(problems: list[_Problem], locate: Locate) -> InvalidConnector:
    lines = []
    for path, cause in problems[:_MAX_PROBLEMS]:
        where = path_text(path)
        lines.append(f"{locate(path)}: {where}: {cause}" if where else f"{locate(path)}: {cause}")
    if len(problems) > _MAX_PROBLEMS:
        lines[-1] += f" (and {len(problems) - _MAX_PROBLEMS} more problems)"
    return InvalidConnector(*lines)


def _wrong_kind(document: dict[str, Any], kinds: list[str]) -> str:
    kind = document.get("kind")
    if kind == "python":
        return "a Python connector has no manifest; register its .py file"
    if "openapi" in document or "swagger" in document:
        return "this is an OpenAPI document; make a manifest of it with `connector import-openapi`"
    if kind is None:
        return f"the key kind is missing; add `kind: {kinds[0]}`"
    return f"there is no kind {kind}; {_choices(str(kind), kinds)}"


def _choices(word: str, known: Collection[str]) -> str:
    if near := nearest(word, known):
        return f"did you mean {near}?"
    return f"use one of {', '.join(sorted(known))}" if known else "remove it"


def _explained(errors: list[ErrorDetails], model: type[BaseModel], document: Any) -> list[_Problem]:
    problems: list[_Problem] = []
    misspelt = set()
    for error in errors:
        if error["type"] == "extra_forbidden":
            *parent, key = error["loc"]
            keys = _keys_at(model, parent)
            misspelt.add((*parent, nearest(str(key), keys)))
            problems.append((_written(error["loc"], document), f"unknown key; {_choices(str(key), keys)}"))
    for error in errors:
        if error["type"] == "missing" and error["loc"] not in misspelt:
            *parent, key = error["loc"]
            problems.append((_written(parent, document), f"the key {key} is missing; add it"))
        elif error["type"] not in ("missing", "extra_forbidden"):
            problems.append((_written(error["loc"], document), _cause(error)))
    return problems


def _cause(error: ErrorDetails) -> str:
    kind, context = error["type"], error.get("ctx", {})
    if error["loc"] == ("version",):
        return "a version has three numbers, such as 1.0.0"
    if error["loc"] == ("name",) and kind == "string_pattern_mismatch":
        return "a connector's name has only letters, digits, `_`, `.` and `-`"
    if kind == "value_error":
        return str(context["error"])
    if kind == "union_tag_invalid":
        return f"there is no type {context['tag']}; use one of {context['expected_tags']}"
    if kind == "union_tag_not_found":
        return f"the key {context['discriminator']} is missing; add it"
    if error["input"] is None:
        return "the value is missing; write one, or remove the key"
    if kind == "string_type":
        return "must be text; put it in quotes"
    if kind == "string_too_short":
        return "must not be empty"
    if kind in _EXPECTED:
        return f"must be {_EXPECTED[kind]}"
    return error["msg"].replace("Input should", "must", 1)


def _written(location: Path, value: Any) -> Path:
    """Pydantic's location without the steps that are not in the file, such as a union's tag."""
    path = []
    for step in location:
        if (isinstance(value, dict) and step in value) or (isinstance(value, list) and isinstance(step, int)):
            path.append(step)
            value = value[step]  # type: ignore[index]
    return path


def _keys_at(model: type[BaseModel], location: Path) -> set[str]:
    models = [model]
    for step in location:
        fields = [
            (owner, field.alias or name, field.annotation)
            for owner in models
            for name, field in owner.model_fields.items()
        ]
        inner = [found for _, key, annotation in fields if key == step for found in _models_in(annotation)]
        tagged = [
            owner for owner, key, annotation in fields if key == "type" and step in get_args(annotation)
        ]
        models = inner or tagged or models
    return {field.alias or name for owner in models for name, field in owner.model_fields.items()}


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _schema_problems(action: ActionSpec) -> Iterator[_Problem]:
    for key, schema in (("input_schema", action.input_schema), ("output_schema", action.output_schema)):
        for path, cause in schema_problems(schema) if schema else ():
            yield (key, *path), cause
    if action.input_schema.get("type", "object") not in ("object", ["object"]):
        yield ("input_schema", "type"), "params are an object; write `type: object` and list its `properties`"


def _slips(manifest: Manifest) -> Iterator[_Problem]:
    for index, action in enumerate(manifest.actions):
        yield from slips(action.input_schema, ("actions", index, "input_schema"))
        yield from slips(action.output_schema, ("actions", index, "output_schema"))


def _overlong(manifest: Manifest) -> Iterator[_Problem]:
    """A call may go through every header, alias or refusal that is listed for it."""
    parts: list[tuple[Path, BaseModel]] = [((), manifest)]
    parts += [(("actions", index), action) for index, action in enumerate(manifest.actions)]
    for path, part in parts:
        values = [value for key, value in part if key not in _MEASURED_APART]
        for value in values:
            if isinstance(value, BaseModel | dict):
                values += dict(value).values()
            elif isinstance(value, list | tuple):
                values += value
        if len(values) > _MAX_VALUES:
            yield path, f"this lists more than {_MAX_VALUES} values, beside its schemas; list fewer"


def _alias_problems(action: ActionSpec) -> Iterator[_Problem]:
    if not action.aliases:
        return
    params = declared_properties(action.input_schema).difference(action.bind)
    owners: dict[str, str] = {}
    for param, aliases in action.aliases.items():
        if param not in params:
            yield ("aliases", param), f"{param} is not a param that a caller sends; {_choices(param, params)}"
        for alias in aliases:
            if alias != param and (alias in params or alias in action.bind):
                yield ("aliases", param), f"{alias} is itself a param, so it cannot be an alias; remove it"
            elif (owner := owners.setdefault(alias, param)) != param:
                yield ("aliases", param), f"{alias} is already an alias of {owner}; remove one"
