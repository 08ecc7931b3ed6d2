"""Tool search's recall on public data: `python -m benchmarks.search`."""

import argparse
import asyncio
import json
import secrets
import statistics
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.registry import Registry, Submission
from agent_reach.catalog.releases.store import ReleaseStore
from agent_reach.catalog.versions import Defaults
from agent_reach.credentials.store import CredentialStore
from agent_reach.identity.apps import App
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.identity.operators import Operator
from agent_reach.identity.tenants import Tenants
from agent_reach.net.addresses import OffLimits
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database
from agent_reach.store.migrations import migrate
from agent_reach.store.revision import Revision
from agent_reach.tools.search.finder import Search

DATA = Path(__file__).parents[2] / "shared/data/search"
SETS = ("bfcl-live", "metatool", "acebench-zh")


class _NoSiblings:
    def announce(self, revision):
        pass

    async def caught_up(self, revision):
        pass


class Library:
    """The gateway's own catalog and search, without the HTTP server."""

    def __init__(self, database, cipher):
        revision = Revision(database, _NoSiblings())
        catalog = Catalog(database, revision, Defaults())
        self._tenants = Tenants(database, revision)
        self._registry = Registry(
            database,
            ReleaseStore(revision, catalog),
            catalog,
            CredentialStore(database, revision, cipher, lambda _: False, OffLimits.none(), ""),
            self._tenants,
            OffLimits.none(),
        )
        self.search = Search(catalog)

    async def register(self, tenant, tools, name="tools", version="1.0.0"):
        """Gives an app that may call all of the tenant's tools."""
        if tenant not in self._tenants.by_name:
            await self._tenants.create(tenant, {})
        actions = [tool | {"request": {"method": "POST", "path": "/"}} for tool in tools]
        manifest = {"kind": "http", "name": name, "version": version, "base_url": "http://127.0.0.1:9"}
        access = OperatorScope(Operator("admin", admin=True), "admin", self._tenants)
        await self._registry.register(
            Submission(access, tenant, "tools.json", json.dumps(manifest | {"actions": actions}))
        )
        return App("app", tenant, "agent", ["*"])

    async def embed_all(self):
        self.search.more_to_embed.set()
        while self.search.more_to_embed.is_set():
            self.search.more_to_embed.clear()
            await self.search.embed()

    async def names(self, app, query, limit=5, tag=None):
        return [action.name for action in await self.search.find(app, query, limit, tag)]

    async def hits(self, app, queries):
        return [each["tool"] in await self.names(app, each["query"]) for each in queries]


@asynccontextmanager
async def open_library():
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder, "gateway.db"))
        try:
            await database.transact(migrate)
            database.cipher = Cipher({"only": secrets.token_bytes(32)})
            yield Library(database, database.cipher)
        finally:
            await database.close()


def read_set(folder):
    with (folder / "queries.jsonl").open("rb") as lines:
        return json.loads((folder / "tools.json").read_bytes()), list(map(json.loads, lines))


async def recall(sets, model):
    print(f"Recall@5, {model or 'no model'}\n{'':12}     all  tuning  held out")
    async with open_library() as library:
        if model:
            await library.search.use_model(model)
        for name, (tools, queries) in sets.items():
            app = await library.register(name, tools)
            await library.embed_all()
            hits = await library.hits(app, queries)
            shares = (f"{statistics.mean(part):8.1%}" for part in (hits, hits[::2], hits[1::2]))
            print(f"{name:12}{''.join(shares)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help=f"a folder that holds {', '.join(SETS)}")
    parser.add_argument("--model", help="rank with this Hugging Face id or folder")
    options = parser.parse_args()
    try:
        sets = {name: read_set(options.data / name) for name in SETS}
    except OSError as error:
        parser.error(f"{error.filename}: {error.strerror}; give the data's folder with --data")
    asyncio.run(recall(sets, options.model))


if __name__ == "__main__":
    main()
