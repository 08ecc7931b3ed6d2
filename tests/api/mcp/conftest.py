import pytest

from tests.api.mcp.clients import NEW, OLD, Wire


@pytest.fixture(params=[OLD, NEW])
def era(request):
    return request.param


@pytest.fixture
def wire(shop, era):
    return Wire(shop, era)
