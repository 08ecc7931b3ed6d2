"""A sample of what `python -m benchmarks.openapi` does in full."""

import pytest

from tests.openapi.survey import DOCUMENTS, exercise, onboard


@pytest.mark.skipif(not DOCUMENTS.exists(), reason="needs the shared test data")
@pytest.mark.parametrize("name", ["resend.yaml", "gitea.json"])
async def test_every_operation_is_served_and_requests_agree_with_the_document(shop, tmp_path, name):
    survey = await onboard(shop, DOCUMENTS / name, tmp_path)
    assert (survey.skipped, survey.export_problems, survey.exported) == ([], [], survey.operations)
    await exercise(shop, DOCUMENTS / name, survey, calls=1, sample=8)
    assert (survey.unsent, survey.disagreed, survey.agreed) == ([], [], 8)
