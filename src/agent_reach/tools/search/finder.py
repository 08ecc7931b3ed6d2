"""Tool search: which tools an app may find, and the indexes that are kept for it."""

import asyncio
import heapq
from collections import defaultdict
from typing import TYPE_CHECKING

from cachetools import LRUCache

from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.versions import Action, Version
from agent_reach.identity.apps import App
from agent_reach.protocol.replies import Refusal
from agent_reach.tools.search.bm25 import WordIndex

if TYPE_CHECKING:
    from agent_reach.tools.search.embeddings import EmbeddingIndex

MAX_QUERY = 8000
# Beyond this many indexed tools, the tenants that searched longest ago lose their index.
_MAX_INDEXED = 100_000
# The pool of threads is shared with calls, so searches must not fill it.
_MAX_THREADS = 2


class ModelUnusable(Exception):
    """The message names the cause and the fix."""


class Search:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # An index that is over the bound by itself is still kept, alone.
        self._indexes = LRUCache[str, WordIndex](
            _MAX_INDEXED, lambda index: min(len(index.rows), _MAX_INDEXED)
        )
        self._building: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._threads = asyncio.Semaphore(_MAX_THREADS)
        self._embeddings: EmbeddingIndex | None = None
        self._embedded: list[Version] = []
        self.more_to_embed = asyncio.Event()

    async def find(
        self, app: App, query: str, limit: int, tag: str | None = None, session: str | None = None
    ) -> list[Action]:
        """Up to `limit` tools that the app may call, best first. Raises `Refusal` for an unusable query."""
        if len(query) > MAX_QUERY:
            raise Refusal("invalid_request", f"The query is over {MAX_QUERY} characters. Shorten it.")
        # JSON can carry half a surrogate pair, which the tokenizer refuses.
        if not (query := query.encode(errors="replace").decode().strip()):
            raise Refusal("invalid_request", "The query is empty. Say in a few words what you want to do.")
        among = self._catalog.permitted(app, session)
        if tag is not None:
            among = [action for action in among if tag in action.spec.capability_tags]
        if not among:
            return []
        index = await self._index(app.tenant, among)
        async with self._threads:
            return await asyncio.to_thread(self._best, index, query, among, limit)

    async def use_model(self, name: str) -> None:
        """Raises `ModelUnusable`. The model counts for a tool once `embed` has reached it."""
        self._embeddings = await asyncio.to_thread(_load, name)

    async def embed(self) -> None:
        """One turn of giving vectors to the tools that lack them. Sets `more_to_embed` if some are left."""
        versions = list(self._catalog.served.values())
        if self._embeddings is None or versions == self._embedded:
            return
        served = [action for version in versions for action in version.offered]
        if await asyncio.to_thread(self._embeddings.catch_up, served):
            self._embedded = versions
        else:
            self._embedded = []
            self.more_to_embed.set()

    async def _index(self, tenant: str, needed: list[Action]) -> WordIndex:
        """One index serves all of a tenant's apps, and grows when one of them has a tool that it lacks."""
        async with self._building[tenant]:
            index = self._indexes.get(tenant) or WordIndex()
            if not all(map(index.rows.__contains__, needed)):
                served = set(self._catalog.served.values())
                if sum(action.version in served for action in index.rows) < len(index.rows) / 2:
                    index = WordIndex()
                async with self._threads:
                    index = await asyncio.to_thread(index.including, needed)
            self._indexes[tenant] = index
            return index

    def _best(self, index: WordIndex, query: str, among: list[Action], limit: int) -> list[Action]:
        by_words = index.scores(query, among)
        blended = self._embeddings.blend(query, among, by_words) if self._embeddings else None
        places = heapq.nlargest(limit, range(len(among)), key=(blended or by_words).__getitem__)
        named = [] if " " in query else [each for each in among if query in (each.name, each.tool_name)]
        ranked = [among[place] for place in places if blended or by_words[place]]
        return list(dict.fromkeys(named + ranked))[:limit]


def _load(name: str) -> "EmbeddingIndex":
    try:
        from agent_reach.tools.search.embeddings import EmbeddingIndex
    except ImportError as error:
        raise ModelUnusable(
            f"it needs the `embeddings` extra, and {error.name} is missing: "
            "install agent-reach-gateway[embeddings], or unset it"
        ) from None
    try:
        return EmbeddingIndex(name)
    except Exception as error:  # noqa: BLE001 - the tokenizer and the runtime raise plain exceptions
        raise ModelUnusable(
            f"{name} cannot be loaded ({error}): name a folder, or a Hugging Face model that this machine "
            "can reach, with tokenizer.json and onnx/model.onnx, such as Xenova/all-MiniLM-L6-v2"
        ) from None
