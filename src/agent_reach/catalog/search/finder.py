"""Tool search: which tools an app may find, and the indexes that are kept for it."""

import asyncio
import heapq
from collections import defaultdict

from agent_reach.access.apps import App
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.search.bm25 import WordIndex
from agent_reach.catalog.versions import Action
from agent_reach.protocol.replies import Refusal

MAX_QUERY = 8000
# Beyond this many indexed tools, the tenants that searched longest ago lose their index.
_MAX_INDEXED = 100_000


class Search:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._indexes: dict[str, WordIndex] = {}
        self._building: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def find(self, app: App, query: str, limit: int, tag: str | None = None) -> list[Action]:
        """Up to `limit` tools that the app may call, best first. Raises `Refusal` for an unusable query."""
        if len(query) > MAX_QUERY:
            raise Refusal("invalid_request", f"The query is over {MAX_QUERY} characters. Shorten it.")
        if not (query := query.strip()):
            raise Refusal("invalid_request", "The query is empty. Say in a few words what you want to do.")
        among = self._catalog.permitted(app)
        if tag is not None:
            among = [action for action in among if tag in action.spec.capability_tags]
        if not among:
            return []
        index = await self._index(app.tenant, among)
        return await asyncio.to_thread(_best, index, query, among, limit)

    async def _index(self, tenant: str, needed: list[Action]) -> WordIndex:
        """One index serves all of a tenant's apps, until one of them has a tool that it lacks."""
        async with self._building[tenant]:
            index = self._indexes.pop(tenant, None)
            if index is None or not all(map(index.rows.__contains__, needed)):
                versions = (version for version in self._catalog.served.values() if version.tenant == tenant)
                offered = [action for version in versions for action in version.offered]
                index = await asyncio.to_thread(WordIndex, offered + needed)
                room = _MAX_INDEXED - len(index.rows)
                while self._indexes and sum(len(kept.rows) for kept in self._indexes.values()) > room:
                    del self._indexes[next(iter(self._indexes))]
            self._indexes[tenant] = index
            return index


def _best(index: WordIndex, query: str, among: list[Action], limit: int) -> list[Action]:
    scores = index.scores(query, among)
    named = [action for action in among if query in (action.name, action.tool_name)]
    places = heapq.nlargest(limit, range(len(among)), key=scores.__getitem__)
    return list(dict.fromkeys(named + [among[place] for place in places if scores[place] > 0]))[:limit]
