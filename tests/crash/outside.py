"""The systems behind the gateway, and the receiver of its callbacks. Their own records are the truth."""

import asyncio
import email
import json
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import aiohttp
import psycopg
from aiohttp import web
from aiosmtpd.smtp import SMTP
from standardwebhooks import Webhook, WebhookVerificationError
from yarl import URL

from tests.crash.plan import COMMON, HTTP_ACTIONS, manifests, parts_of
from tests.crash.verdict import Callback, Change
from tests.support.services import free_port
from tests.support.upstream import hang_up

# The time goes into the commit, where a gateway that dies cannot know how it ended. Nothing is unique, so a
# second write shows.
_ORDERS = """
CREATE TABLE orders (ref text, delay float, refused boolean CHECK (NOT refused));
CREATE TABLE commits (ref text, at float);
CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_sleep(NEW.delay / 2);
    INSERT INTO commits VALUES (NEW.ref, extract(epoch FROM clock_timestamp()));
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER linger AFTER INSERT ON orders INITIALLY DEFERRED
    FOR EACH ROW EXECUTE FUNCTION linger();
"""
_STATUSES = {"ok": 200, "refuse": 422, "busy": 503, "error": 500}
_MAIL_REPLIES = {"ok": "250 Queued", "refuse": "550 No", "busy": "451 Later"}
_EXIT_CODES = {"ok": 0, "refuse": 3, "busy": 75}


@asynccontextmanager
async def outside_systems(shop, stories, nodes, postgres, stall):
    """Running, and registered in `shop`."""
    async with AsyncExitStack() as stack:
        url = postgres.new_database()
        database = await stack.enter_async_context(
            await psycopg.AsyncConnection.connect(url, autocommit=True)
        )
        await database.execute(_ORDERS)
        outside = Outside(shop, stories, nodes, database, stall)
        stack.push_async_callback(outside.close)
        mail_port, program_port = free_port(), free_port()
        loop = asyncio.get_running_loop()
        stack.callback((await loop.create_server(outside.mail_session, "127.0.0.1", mail_port)).close)
        stack.callback((await asyncio.start_server(outside.serve_program, "127.0.0.1", program_port)).close)
        await shop.credential("orders", "postgres:unchecked")
        await shop.register(*HTTP_ACTIONS, **COMMON)
        for manifest in manifests(mail_port, program_port, url.replace("postgres@", "")):
            await shop.register_file(f"{manifest['name']}.json", json.dumps(manifest))
        yield outside


class Outside:
    """Writes what it does, and each callback that it takes, into the call's story."""

    def __init__(self, shop, stories, nodes, database, stall):
        self._shop, self._nodes, self._database = shop, nodes, database
        self._stories = {story.call.ref: story for story in stories}
        self._parts = {part.ref: part for story in stories for part in parts_of(story.call)}
        self._stall = stall
        self._keys = set()
        self._deliveries = Counter()
        self._mail_sessions, self._programs = [], set()
        self._requests = Counter()
        self._arrived = asyncio.Event()
        self.in_flight = 0
        self.notices = set()
        # The ids of the programs that hang, the newest last.
        self.stalled = []
        self.bad_signatures = []
        for each in HTTP_ACTIONS:
            shop.upstream.on(f"/{each['name']}", self._serve_http)
        shop.upstream.on("/find", self._find)
        shop.upstream.on("/undo", self._undo)
        shop.upstream.on("/callback", self._receive)

    async def close(self):
        for session in self._mail_sessions:
            if session.transport:
                session.transport.abort()
        for task in (left := [*self.notices, *self._programs]):
            task.cancel()
        await asyncio.gather(*left, asyncio.sleep(0.05), return_exceptions=True)

    async def arrival(self, count, within):
        """Returns at once when that many more requests have come, other than to the database."""
        due = self._requests.total() + count
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                while self._requests.total() < due:
                    self._arrived.clear()
                    await self._arrived.wait()

    async def read_database(self):
        for ref, at in await (await self._database.execute("DELETE FROM commits RETURNING *")).fetchall():
            self._stories[ref].changes.append(Change(at, ref, +1))

    def _story(self, ref):
        return self._stories[ref.partition("/")[0]]

    def _change(self, ref, by):
        self._story(ref).changes.append(Change(time.time(), ref, by))

    async def _treat(self, ref, do, stall=None):
        """Follows the conduct that is planned for this request, and says how to answer."""
        part, earlier = self._parts[ref], self._requests[ref]
        self._requests[ref] += 1
        self._arrived.set()
        self.in_flight += 1
        try:
            for step in (part.conduct[earlier] if earlier < len(part.conduct) else "done").split(", then "):
                if step == "done" and part.refused:
                    return "refuse"
                if step == "done":
                    do()
                elif step == "slow":
                    await asyncio.sleep(part.delay)
                elif step != "stall" or await stall():
                    return step
            return "ok"
        finally:
            self.in_flight -= 1

    async def _serve_http(self, received):
        params, key = received.query or received.json, received.headers.get("Key")
        ref = params["ref"]

        def do():
            if received.path == "/read" or key in self._keys:
                return
            if key:
                self._keys.add(key)
            self._change(ref, +1)
            if received.path == "/deferred":
                self.notices.add(notice := asyncio.create_task(self._notify(ref, params["notify"])))
                notice.add_done_callback(self.notices.discard)

        ending = await self._treat(ref, do)
        if ending == "hang up":
            return hang_up(received) if received.request.transport else {}
        return web.json_response({"ref": ref}, status=_STATUSES[ending])

    def mail_session(self):
        self._mail_sessions.append(SMTP(self, hostname="mail.test"))
        return self._mail_sessions[-1]

    async def handle_DATA(self, server, _session, envelope):
        ref = email.message_from_bytes(envelope.content)["Subject"]
        # A mail that has arrived whole is delivered, even if its sender goes.
        ending = await asyncio.shield(self._treat(ref, lambda: self._change(ref, +1)))
        if ending not in _MAIL_REPLIES:
            server.transport.abort()
        return _MAIL_REPLIES.get(ending, "")

    async def serve_program(self, reader, writer):
        async def killed_while_stalling():
            self.stalled.append(int(pid))
            try:
                await asyncio.wait_for(reader.read(), self._stall)
            except TimeoutError:
                return False
            finally:
                self.stalled.remove(int(pid))
            return True

        self._programs.add(asyncio.current_task())
        with suppress(ConnectionError, asyncio.CancelledError):
            if line := await reader.readline():
                ref, pid = line.decode().split()
                ending = await self._treat(ref, lambda: self._change(ref, +1), killed_while_stalling)
                writer.write(b"%d\n" % _EXIT_CODES.get(ending, 1))
        writer.close()

    def _find(self, received):
        ref = received.query["ref"]
        return {"found": ref in self._story(ref).in_place(), "ref": ref}

    async def _undo(self, received):
        ref = received.json["ref"]
        self._change(ref, -1)
        await asyncio.sleep(self._parts[ref].delay)
        return {}

    async def _notify(self, ref, url):
        """Until it is acknowledged, and then never again. Some overtake the answer to their request."""
        await asyncio.sleep(self._parts[ref].delay / 2)
        rng = random.Random(ref)
        while True:
            # As through a balancer.
            url = URL(url).with_port(URL(rng.choice(self._nodes).url).port)
            with suppress(aiohttp.ClientError):
                async with self._shop.http.post(url, json={"data": {"ref": ref}}) as response:
                    if response.status == 200:
                        return
            await asyncio.sleep(0.2)

    async def _receive(self, received):
        story = self._stories[received.query["ref"]]
        call = story.call
        try:
            body = Webhook(self._shop.app["webhook_secret"]).verify(received.body, dict(received.headers))
        except WebhookVerificationError:
            self.bad_signatures.append(call.ref)
            return web.Response(status=401)
        callback = Callback(time.time(), received.headers["webhook-id"], body["task_id"], body["state"])
        story.callbacks.append(callback)
        self._deliveries[call.ref] += 1
        rebuffed = self._deliveries[call.ref] <= call.rebuffs
        await asyncio.sleep(call.delay / 5)
        # A delivery that is cut off does not count, so the gateway must make it again.
        if rebuffed or received.request.transport is None:
            return web.Response(status=500)
        callback.taken = True
        return {}
