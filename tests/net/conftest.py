import pytest

from tests.net.wire import serving


@pytest.fixture
async def wire():
    async with serving() as wire:
        yield wire


@pytest.fixture
async def other():
    async with serving() as wire:
        yield wire
