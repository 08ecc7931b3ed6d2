"""A form for an action's input schema, and the params that it gives. Validation is the gateway's."""

from dataclasses import dataclass
from typing import Any, Literal

from agent_reach.console.forms import Form
from agent_reach.protocol import jsonio
from agent_reach.schema.references import Resolver
from agent_reach.schema.view import types_of

MAX_FIELDS = 200


@dataclass(frozen=True, slots=True)
class FormField:
    param: str
    control: Literal["text", "number", "choice", "json"]
    required: bool
    description: str
    type: str
    # Each as JSON, and as it is shown.
    choices: list[tuple[str, str]]

    @property
    def name(self) -> str:
        return f"param.{self.param}"


def fields_of(action: dict[str, Any]) -> list[FormField]:
    """Its top-level params, required ones first, without those that the gateway binds."""
    schema = action["input_schema"]
    root = Resolver(schema)
    top = _resolved(schema, root)
    fields = [
        _field(param, _unless_null(_resolved(part, root), root), param in top.get("required", ()))
        for param, part in top.get("properties", {}).items()
        if param not in action.get("bind", ())
    ]
    return sorted(fields, key=lambda field: not field.required)[:MAX_FIELDS]


def params_of(fields: list[FormField], form: Form) -> dict[str, Any]:
    """An empty field is left out."""
    params = {}
    for field in fields:
        if not (text := form[field.name]):
            continue
        if field.control == "json":
            params[field.param] = form.json(field.name, field.param)
        else:
            params[field.param] = text if field.control == "text" else _value(text)
    return params


def _value(text: str) -> Any:
    try:
        return jsonio.loads(text)
    except jsonio.JsonError:
        return text


def _field(param: str, schema: dict[str, Any], required: bool) -> FormField:
    kinds = [each for each in types_of(schema) if each != "null"]
    values = schema.get("enum") or ([True, False] if kinds == ["boolean"] else [])
    choices = [(jsonio.text(each), each if isinstance(each, str) else jsonio.text(each)) for each in values]
    control: Literal["text", "number", "choice", "json"] = "json"
    if choices:
        control = "choice"
    elif kinds == ["string"]:
        control = "text"
    elif kinds in (["integer"], ["number"]):
        control = "number"
    return FormField(param, control, required, schema.get("description", ""), " | ".join(kinds), choices)


def _unless_null(part: dict[str, Any], root: Resolver) -> dict[str, Any]:
    """Schemas made from Python types write an optional param as a choice between its type and null."""
    branches = [_resolved(each, root) for each in part.get("anyOf") or part.get("oneOf") or ()]
    others = [each for each in branches if each.get("type") != "null"]
    return others[0] | part if len(others) == 1 else part


def _resolved(part: Any, root: Resolver) -> dict[str, Any]:
    """With one `$ref` followed."""
    if not isinstance(part, dict):
        return {}
    return target | part if isinstance(target := root.target(part), dict) else part
