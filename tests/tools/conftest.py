import pytest

from benchmarks.search import DATA, open_library, read_set


@pytest.fixture
async def library():
    async with open_library() as opened:
        yield opened


@pytest.fixture
def public_set():
    if not DATA.is_dir():
        pytest.skip("the public search data is not beside the checkout")
    return lambda name: read_set(DATA / name)


@pytest.fixture
def tool():
    def make(name, description, params=None, **keys):
        schema = {"type": "object", "properties": params or {}}
        return {"name": name, "description": description, "input_schema": schema, **keys}

    return make
