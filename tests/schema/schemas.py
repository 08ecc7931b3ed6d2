"""Small schemas, and generated schemas and values."""

from hypothesis import strategies as st

INT, STR = {"type": "integer"}, {"type": "string"}


def obj(required=(), **properties):
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


NAMES = st.sampled_from(["a_b", "aB", "c", "C", "kind"])
SCALARS = st.sampled_from([None, True, 0, 3, 2.5, "3", "true", "x", "X", "[1]", '{"c":"3"}', ""])
VALUES = st.recursive(
    SCALARS, lambda v: st.lists(v, max_size=3) | st.dictionaries(NAMES, v, max_size=3), max_leaves=8
)
LEAVES = st.sampled_from(
    [True, False, INT, STR, {"type": ["boolean", "null"]}, {"enum": ["x", 3]}, {"minimum": 1}, {"not": STR}]
)


def _compound(sub):
    several = st.lists(sub, min_size=1, max_size=3)
    return st.one_of(
        st.fixed_dictionaries(
            {"properties": st.dictionaries(NAMES, sub | st.just({"$ref": "#"}), max_size=3)},
            optional={
                "type": st.just("object"),
                "required": st.lists(NAMES, unique=True, max_size=2),
                "additionalProperties": sub,
                "patternProperties": st.fixed_dictionaries({"^a": sub}),
                "unevaluatedProperties": st.just(False),
            },
        ),
        st.fixed_dictionaries({"items": sub}, optional={"prefixItems": several, "type": st.just("array")}),
        st.dictionaries(st.sampled_from(["allOf", "anyOf", "oneOf"]), several, min_size=1),
        st.fixed_dictionaries({"if": sub, "then": sub}),
    )


SCHEMAS = _compound(st.recursive(LEAVES, _compound, max_leaves=6))
