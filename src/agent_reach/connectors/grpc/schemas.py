"""The JSON Schema of a message, as protobuf's JSON mapping reads and writes it."""

from collections import Counter
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field

Schema = dict[str, Any]

_WELL_KNOWN: dict[str, Schema] = {
    "Timestamp": {"type": "string", "format": "date-time"},
    "Duration": {"type": "string", "description": "Seconds, such as 1.5s."},
    "FieldMask": {"type": "string", "description": "Field paths in lowerCamelCase, joined by commas."},
    "Struct": {"type": "object"},
    "ListValue": {"type": "array", "items": {}},
    "Value": {},
    "Any": {"type": "object", "description": "The message's fields, with its type's URL in `@type`."},
}
_RANGES = {
    Field.CPPTYPE_INT32: {"minimum": -(2**31), "maximum": 2**31 - 1},
    Field.CPPTYPE_UINT32: {"minimum": 0, "maximum": 2**32 - 1},
}


def is_object(message: Descriptor) -> bool:
    special = _Writer(True).special(message)
    return special is None or special.get("type") == "object"


def input_schema(message: Descriptor) -> Schema:
    """Params are an object, so a message whose JSON is none goes under `value`."""
    schema = _Writer(True).document(message)
    return schema if is_object(message) else {**_object(value=schema), "required": ["value"]}


def output_schema(message: Descriptor, streams: bool) -> Schema:
    schema = _Writer(False).document(message)
    if not streams:
        return schema
    shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return _object(messages={"type": "array", "items": schema}, truncated={"type": "boolean"}) | shared


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties}


class _Writer:
    def __init__(self, sending: bool) -> None:
        self._sending = sending
        self._uses: Counter[str] = Counter()
        self._shared: dict[str, Descriptor] = {}

    def document(self, root: Descriptor) -> Schema:
        """A message that is used once stands in place. Others, and so all recursion, go under `$defs`."""
        if (special := self.special(root)) is not None:
            return special
        reached = [root]
        self._uses[root.full_name] = 1
        for message in reached:
            for inner in filter(None, (field.message_type for field in message.fields)):
                self._uses[inner.full_name] += 1
                if self._uses[inner.full_name] == 1:
                    reached.append(inner)
        schema = self._fields(root, 0)
        written: dict[str, Schema] = {}
        while pending := [name for name in self._shared if name not in written]:
            written |= {name: self._fields(self._shared[name], 0) for name in pending}
        return schema | {"$defs": written} if written else schema

    def special(self, message: Descriptor) -> Schema | None:
        if message.file.name == "google/protobuf/wrappers.proto":
            return self._single(message.fields_by_name["value"], 0)
        known = _WELL_KNOWN.get(message.name) if message.file.package == "google.protobuf" else None
        return None if known is None else dict(known)

    def _fields(self, message: Descriptor, depth: int) -> Schema:
        properties = {field.name: self._field(field, depth) for field in message.fields}
        schema: Schema = {"type": "object", "properties": properties}
        for group in message.oneofs:
            names = [field.name for field in group.fields]
            for name in names if len(names) > 1 else ():
                note = f"{properties[name].get('description', '')} At most one of {', '.join(names)}."
                properties[name]["description"] = note.strip()
        if self._sending:
            schema["additionalProperties"] = False
            if required := [field.name for field in message.fields if field.is_required]:
                schema["required"] = required
        return schema

    def _field(self, field: Any, depth: int) -> Schema:
        if field.message_type and field.message_type.GetOptions().map_entry:
            value = self._single(field.message_type.fields_by_name["value"], depth)
            return {"type": "object", "additionalProperties": value}
        single = self._single(field, depth)
        return {"type": "array", "items": single} if field.is_repeated else single

    def _single(self, field: Any, depth: int) -> Schema:
        if message := field.message_type:
            if (special := self.special(message)) is not None:
                return special
            # The depth keeps a long chain of messages within what JSON may nest.
            if self._uses[message.full_name] == 1 and depth < 8:
                return self._fields(message, depth + 1)
            self._shared[message.full_name] = message
            return {"$ref": f"#/$defs/{message.full_name}"}
        if enum := field.enum_type:
            if enum.full_name == "google.protobuf.NullValue":
                return {"type": "null"}
            names = [value.name for value in enum.values]
            if self._sending:
                return {"type": "string", "enum": names}
            # A value that is newer than the descriptors comes as its number.
            return {"type": ["string", "integer"], "description": f"One of {', '.join(names)}."}
        return self._scalar(field)

    def _scalar(self, field: Any) -> Schema:
        if field.cpp_type in _RANGES:
            return {"type": "integer", **(_RANGES[field.cpp_type] if self._sending else {})}
        if field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64):
            return {"type": ["integer", "string"] if self._sending else "string", "pattern": "^-?[0-9]+$"}
        if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
            # NaN and the infinities come as text.
            return {"type": "number" if self._sending else ["number", "string"]}
        if field.type == Field.TYPE_BYTES:
            # The parser would drop any other character without a word.
            return {"type": "string", "description": "Base64.", "pattern": "^[A-Za-z0-9+/_-]*={0,2}$"}
        return {"type": "boolean" if field.type == Field.TYPE_BOOL else "string"}
