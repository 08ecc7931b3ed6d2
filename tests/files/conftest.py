import os

import pytest

from agent_reach.files.bucket import BucketBlobs
from agent_reach.files.bucket_address import bucket_address
from agent_reach.files.folder import FolderBlobs
from agent_reach.files.postgres import PostgresBlobs
from agent_reach.files.quota import FileLimits
from agent_reach.files.store import FileStore


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def database_env(request, kind):
    if kind != "postgres":
        return {}
    migrated = "database" in request.fixturenames
    return {"AGENT_REACH_DATABASE_URL": request.getfixturevalue("postgres").new_database(migrated)}


@pytest.fixture
def bucket(seaweed, monkeypatch):
    """Opens a database's folder in one new prefix."""
    for name, value in seaweed.settings().items():
        monkeypatch.setenv(name, value)
    return lambda folder: BucketBlobs(bucket_address(os.environ["AGENT_REACH_FILES_URL"], os.environ), folder)


@pytest.fixture
def blobs(request, kind, place, tmp_path):
    if kind == "bucket":
        return request.getfixturevalue("bucket")("own")
    return PostgresBlobs(place) if kind == "postgres" else FolderBlobs(tmp_path / "files")


@pytest.fixture
def limits():
    return {}


@pytest.fixture
async def store(database, blobs, limits):
    opened = FileStore(database, blobs, limits=lambda tenant: FileLimits(**limits))
    yield opened
    await opened.close()
