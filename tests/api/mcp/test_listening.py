"""Clients that listen hear of changes to their own lists."""

import asyncio
import itertools
import json
import time
import uuid
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
from mcp import Client, StdioServerParameters

from agent_reach.api.list_watch import Listener, ListWatch
from agent_reach.ledger import capacity
from agent_reach.protocol.replies import Refusal
from tests.api.mcp.clients import (
    BRIDGE,
    MODES,
    NEW,
    OLD,
    Wire,
    environment,
    headers_for,
    message,
    official_client,
)
from tests.api.mcp.suite_server import serving_suite
from tests.connectors.mcp_support import register
from tests.support.gateway import action, new_tenant

LISTEN, CHANGED = "subscriptions/listen", "notifications/tools/list_changed"
VERSIONS = (f"1.0.{number}" for number in itertools.count())
ALL = {f"{name}ListChanged": True for name in ("tools", "prompts", "resources")}


class Stream:
    def __init__(self, response):
        self._lines, self.last_id = response.content, None

    async def next(self):
        """The next message, or None at the end."""
        async with asyncio.timeout(20):
            while line := (await self._lines.readline()).decode():
                field, _, value = line.partition(":")
                if field == "id":
                    self.last_id = value.strip()
                elif field == "data" and value.strip():
                    return json.loads(value)
        return None


@asynccontextmanager
async def listening(shop, era, app=None, headers=None, wanted=ALL):
    key = {"Authorization": f"Bearer {(app or shop.app)['api_key']}"}
    body = message(era, LISTEN, {"notifications": wanted}, "mine") if era == NEW else None
    options = {"json": body, "headers": headers_for(era, LISTEN) | key | (headers or {})}
    async with shop.http.request("POST" if body else "GET", f"{shop.gateway.url}/mcp", **options) as response:
        assert response.status == 200
        stream = Stream(response)
        if era == NEW:
            assert (await stream.next())["params"]["notifications"] == wanted
        yield stream


async def heard_nothing_more(shop, app, stream):
    """Ends the stream, by taking its app's access away."""
    await shop.admin("POST", f"apps/{app['app_id']}/disable", {})
    last = await stream.next()
    return last is None or ("disabled" in last["error"]["message"] and await stream.next() is None)


async def test_each_hears_of_its_own_changes_alone(shop, era):
    await shop.register(action("pay"), action("look", "GET"))
    payer, looker = await shop.new_app("pay"), await shop.new_app("look")
    async with listening(shop, era, payer) as paying, listening(shop, era, looker) as looking:
        await shop.register(action("pay", description="Pays more."), action("look", "GET"), version="1.0.1")
        assert (await paying.next())["method"] == CHANGED
        await shop.admin("POST", f"apps/{payer['app_id']}/grant", {"scopes": ["look"]})
        assert (await paying.next())["method"] == CHANGED
        assert await heard_nothing_more(shop, looker, looking)
        await shop.admin("POST", "connectors/crm/disable", {}, tenant=shop.name)
        assert (await paying.next())["method"] == CHANGED
        assert await heard_nothing_more(shop, payer, paying)


async def test_a_canary_is_told_to_the_sessions_that_get_it(shop):
    await shop.register(action("pay"))
    async with AsyncExitStack() as stack:
        sessions = [{"X-Reach-Session": f"s{number}"} for number in range(16)]
        streams = [await stack.enter_async_context(listening(shop, NEW, headers=each)) for each in sessions]
        manifest = {"kind": "http", "name": "crm", "version": "1.1.0", "base_url": shop.upstream.url}
        text = json.dumps(manifest | {"actions": [action("pay"), action("more")]})
        body = {"tenant": shop.name, "filename": "crm.json", "text": text, "canary_percent": 50}
        await shop.admin("POST", "connectors", body)
        others = []
        for session, stream in zip(sessions, streams, strict=True):
            if "more" in str(await Wire(shop, NEW).send("tools/list", headers=session)).split("'"):
                assert (await stream.next())["method"] == CHANGED
            else:
                others.append(stream)
        assert 0 < len(others) < len(streams)
        assert all([await heard_nothing_more(shop, shop.app, each) for each in others])


async def test_prompts_and_resources_have_notifications_of_their_own(shop):
    async with serving_suite() as suite, listening(shop, NEW) as stream:
        await register(shop, suite.where, tools=["greet"], resources=True, prompts=["extra"])
        assert [(await stream.next())["method"].split("/")[1] for _ in ALL] == [
            "tools",
            "prompts",
            "resources",
        ]
        await register(shop, suite.where, version="2.0.0", tools=["greet"], resources=True, prompts=True)
        assert (await stream.next())["method"] == "notifications/prompts/list_changed"
        assert await heard_nothing_more(shop, shop.app, stream)


async def test_an_older_client_that_returns_hears_what_it_missed(shop):
    async with listening(shop, OLD) as stream:
        await shop.register(action("pay"))
        await stream.next()
    await shop.register(action("pay"), action("more"), version="1.1.0")
    async with listening(shop, OLD, headers={"Last-Event-ID": stream.last_id}) as stream:
        assert (await stream.next())["method"] == CHANGED
    async with listening(shop, OLD, headers={"Last-Event-ID": stream.last_id}) as stream:
        assert await heard_nothing_more(shop, shop.app, stream)


async def test_capabilities_say_which_lists_change(shop):
    hello = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    for path in ("/mcp", "/mcp/search"):
        for era, method, params in ((OLD, "initialize", hello), (NEW, "server/discover", {})):
            offered = (await Wire(shop, era).send(method, params, path=path))[1]["result"]["capabilities"]
            assert offered["tools"] == {"listChanged": path == "/mcp"}
            assert offered["resources"] == {"listChanged": True, "subscribe": False}
            assert ("extensions" in offered) == (era == NEW)


@asynccontextmanager
async def hearing(client_with, era):
    """An official client, and the queue of what it hears."""
    heard = asyncio.Queue()
    async with client_with(message_handler=heard.put) as client:
        if era == OLD:
            yield client, heard.get
        else:
            async with client.listen(tools_list_changed=True) as subscription:
                yield client, aiter(subscription).__anext__


async def hears_a_change(shop, next_heard):
    """An older client gives no sign that its stream is open, so changes are made until one is heard."""
    waiting = asyncio.ensure_future(next_heard())
    for _ in range(20):
        await shop.register(action("pay", description=f"Pays {uuid.uuid4()}."), version=next(VERSIONS))
        if (await asyncio.wait([waiting], timeout=2))[0]:
            return "list" in repr(waiting.result()).lower()
    return False


async def test_the_official_client_hears(shop, era):
    async with hearing(lambda **options: official_client(shop, era, **options), era) as (client, next_heard):
        assert await hears_a_change(shop, next_heard)
        assert (await client.list_tools()).tools[0].name == "pay"


async def test_a_listener_holds_up_no_drain_and_the_bridge_outlasts_it(own_gateway, upstream):
    gateway = own_gateway()
    async with new_tenant(gateway, upstream) as shop, AsyncExitStack() as stack:
        env = environment(url=gateway.url, api_key=shop.app["api_key"])
        server = StdioServerParameters(command=BRIDGE[0], args=BRIDGE[1:], env=env)
        clients = [
            await stack.enter_async_context(hearing(partial(Client, server, mode=MODES[era]), era))
            for era in (OLD, NEW)
        ]
        direct = await stack.enter_async_context(listening(shop, NEW, wanted={"promptsListChanged": True}))
        assert await hears_a_change(shop, clients[0][1])
        await asyncio.to_thread(gateway.stop)
        assert (await direct.next())["result"]["resultType"] == "complete"
        await asyncio.to_thread(gateway.start)
        assert await hears_a_change(shop, clients[0][1])
        assert await asyncio.wait_for(clients[1][1](), 20)


def test_one_app_cannot_take_every_place(monkeypatch):
    monkeypatch.setattr(capacity, "SIZE", 20)
    watch = ListWatch(None, SimpleNamespace(app_by_id=lambda _: None))

    def listener(app_id):
        return watch.watching(Listener(SimpleNamespace(tenant="t", id=app_id), None, None))

    with ExitStack() as stack:
        for _ in range(10):
            stack.enter_context(listener("greedy"))
        with pytest.raises(Refusal, match="too many listeners"):
            stack.enter_context(listener("greedy"))
        stack.enter_context(listener("other"))
    with listener("greedy"):
        pass


async def test_a_stream_ends_with_its_users_token(shop, era, issuer):
    await issuer.trust(shop)
    ending = issuer.headers("ann", exp=time.time() + 4)
    async with listening(shop, era, headers=ending) as stream:
        # With no error, so that the client listens again with its next token.
        assert era == OLD or "result" in await stream.next()
        assert await stream.next() is None


async def test_a_listener_hears_of_a_drafts_start_and_end(shop):
    manifest = {"kind": "http", "name": "crm", "version": "1.0.0", "base_url": shop.upstream.url}
    file = {"filename": "crm.json", "text": json.dumps(manifest | {"actions": [action("pay")]})}
    async with listening(shop, NEW) as stream:
        draft = await shop.admin("POST", "drafts", file | {"tenant": shop.name, "apps": ["agent"]})
        assert (await stream.next())["method"] == CHANGED
        await shop.admin("DELETE", f"drafts/{draft['draft_id']}")
        assert (await stream.next())["method"] == CHANGED
