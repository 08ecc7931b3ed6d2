"""JSON Schemas of manifests and policies, for editors. They are made from the models each time."""

import re
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from agent_reach.authoring.key_help import help_for
from agent_reach.connectors.kinds import kind_named, kind_names
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.policy.document import PolicyDocument

Schema = dict[str, Any]
# The one that every editor knows.
_DRAFT = "http://json-schema.org/draft-07/schema#"
_VARIABLE = r"\$\{[^{}]+\}"
_OWN_SCHEMA = {"$schema": {"type": "string", "description": "Where an editor finds this schema."}}


def manifest_schema() -> Schema:
    """A kind whose extra is not installed is allowed, and its keys are not checked."""
    kinds, models = [name for name in kind_names() if name != "python"], {}
    for name in kinds:
        try:
            models[name] = kind_named(name).manifest
        except InvalidConnector:
            continue
    references, definitions = _generated(list(models.values()))
    return {
        "$schema": _DRAFT,
        "title": "Agent-Reach manifest",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": kinds, "description": help_for(["Manifest"], "kind")}},
        # With `oneOf`, an editor would report one slip as a mistake in every other kind.
        "allOf": [
            {"if": {"properties": {"kind": {"const": name}}, "required": ["kind"]}, "then": reference}
            for name, reference in zip(models, references, strict=True)
        ],
        "definitions": definitions,
    }


def policy_schema() -> Schema:
    _, definitions = _generated([PolicyDocument])
    document = definitions.pop(PolicyDocument.__name__)
    for section in document["properties"].values():
        # A heading with nothing under it.
        if section.get("type") == "array":
            section["type"] = ["array", "null"]
    return {"$schema": _DRAFT, **document, "title": "Agent-Reach policy", "definitions": definitions}


def _generated(models: list[type[BaseModel]]) -> tuple[list[Schema], dict[str, Schema]]:
    found, whole = models_json_schema(
        [(model, "validation") for model in models],
        ref_template="#/definitions/{model}",
        schema_generator=_ForEditors,
    )
    references, definitions = [found[model, "validation"] for model in models], whole["$defs"]
    for reference in references:
        definitions[reference["$ref"].rpartition("/")[2]]["properties"] |= _OWN_SCHEMA
    return references, definitions


class _ForEditors(GenerateJsonSchema):
    """Describes a file as it is written, before its variables are filled in."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        made = super().model_schema(schema)
        # A docstring is written for the gateway's developers.
        made.pop("description", None)
        made.pop("title", None)
        owners = [each.__name__ for each in schema["cls"].__mro__]
        properties = made.get("properties", {})
        for key, written in properties.items():
            if written.get("default", ...) is None:
                del written["default"]
            if "$ref" in written:
                # In this draft, nothing beside a `$ref` counts.
                written["allOf"] = [{"$ref": written.pop("$ref")}]
            if text := written.get("description") or help_for(owners, key):
                written["description"] = text
        return made

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        made = super().tagged_union_schema(schema)
        return {"anyOf": made["oneOf"]}

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        made = super().str_schema(schema)
        if "pattern" in made:
            made["pattern"] = f"{_in_any_script(made['pattern'])}|{_VARIABLE}"
        return made

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        made = super().literal_schema(schema)
        return made if "const" in made else _or_variable(made)

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _or_variable(super().int_schema(schema))

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return _or_variable(super().float_schema(schema))

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return _or_variable(super().bool_schema(schema))

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return {"type": ["number", "string"], "pattern": rf"^[0-9.]+$|{_VARIABLE}"}


def _or_variable(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "string", "pattern": _VARIABLE}]}


def _in_any_script(pattern: str) -> str:
    r"""In an editor, `\w` matches only ASCII."""
    letters = "\\w\u0080-\U0010ffff"
    return re.sub(
        r"\[[^\]]*\]|\\w",
        lambda found: found[0].replace(r"\w", letters) if found[0][0] == "[" else f"[{letters}]",
        pattern,
    )
