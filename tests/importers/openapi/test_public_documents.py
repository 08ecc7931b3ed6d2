"""A sample of what `python -m benchmarks.openapi` does in full."""

from urllib.parse import parse_qsl

import pytest
from werkzeug.datastructures import MultiDict

from tests.importers.openapi.judging import _bracketed
from tests.importers.openapi.survey import DOCUMENTS, exercise, onboard


@pytest.mark.skipif(not DOCUMENTS.exists(), reason="needs the shared test data")
async def test_every_operation_is_served_and_requests_agree_with_the_document(shop, tmp_path):
    file = DOCUMENTS / "resend.yaml"
    survey = await onboard(shop, file, tmp_path)
    assert (survey.skipped, survey.export_problems, survey.exported) == ([], [], survey.operations)
    await exercise(shop, file, survey, calls=1, sample=8)
    assert (survey.unsent, survey.disagreed, survey.agreed) == ([], [], 8)


def test_the_judge_of_brackets_can_say_no():
    lines = {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer"}}}}
    schema = {"properties": {"a": lines}, "required": ["a"]}
    queries = ["a[0][n]=1&a[1][n]=2", "a[0][n]=x", "a[1][n]=1", "a=1", "a[0][n]=1&a[0][n]=1", "b=1"]
    faulty = [bool(list(_bracketed(MultiDict(parse_qsl(each)), schema, {}))) for each in queries]
    assert faulty == [False, *[True] * 5]
