import pytest

from agent_reach.schema.usable import schema_problems
from tests.schema.schemas import STR, obj

LARGE = {"pattern": "^.{1,5000}$"}


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        (obj(a=LARGE, b={"patternProperties": {r"^\p{L}{1,200}$": STR}}), None),
        (obj(a=LARGE, b={"pattern": "("}), "is not a regular expression"),
        (obj(a=LARGE, b={"type": "text"}), "not a valid JSON Schema"),
        (obj(a={"pattern": "(?:(?:(?=a)a){1000}){1000}"}), "is too large"),
        (obj(**{f"p{n}": STR for n in range(5000)}), "5000 objects"),
    ],
)
def test_a_schema_must_compile_in_a_moment(schema, problem):
    found = [cause for _, cause in schema_problems(schema)]
    assert [problem in cause for cause in found] == ([True] if problem else [])
