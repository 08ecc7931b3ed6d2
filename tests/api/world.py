"""Two tenants in one gateway: `ours`, which has one of everything, and a stranger's."""

import asyncio
import json
import re
import uuid
from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from agent_reach.credentials.signing_key import SPREAD
from tests.connectors.stored_files import sending
from tests.support.connections import code_for
from tests.support.gateway import action, new_tenant
from tests.support.tasks import silent_node
from tests.support.upstream import answer, eventually, hang_up, upstream_server

SECRET = "marker-secret-5f1c0de7"
# That, an app's secrets, or an operator's token.
ANY_SECRET = re.compile(rf"{SECRET}|\b(?:ar[ksto]|whsec)_[\w+/-]{{30}}")


def manifest(name, url):
    probe = {"action": f"{name}.find", "applied": "data.found", "settle_after": 3600}
    actions = [
        action(f"{name}.pay", path="/pay", reconcile=probe),
        action(f"{name}.send", path="/pay"),
        action(f"{name}.refund", path="/refund", approval=True),
        sending(f"{name}.file", approval=True),
        action(f"{name}.find", "GET", "/find"),
    ]
    head = {"kind": "http", "name": name, "version": "1.0.0", "base_url": url}
    # Each unknown task that a test makes is a failure in a row.
    return head | {"breaker": False, "actions": actions}


@dataclass
class Answer:
    status: int
    text: str

    @property
    def json(self):
        return json.loads(self.text)


async def send(shop, token, method, url, headers=None, **options):
    headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
    async with shop.http.request(method, url, headers=headers, allow_redirects=False, **options) as response:
        return Answer(response.status, await response.text())


async def new_operator(shop, role, name=None):
    tenants = [] if role == "admin" else [shop.name]
    body = {"name": name or f"{role}-{uuid.uuid4().hex[:8]}", "role": role, "tenants": tenants}
    return await shop.admin("POST", "operators", body)


class World:
    def __init__(self, ours, theirs):
        self.ours, self.theirs = ours, theirs
        # A third tenant, for routes that need a maintainer of two.
        self.partner = f"p{uuid.uuid4().hex[:12]}"
        # Names and ids that a stranger must never be told.
        self.private = {ours.name, ours.app["app_id"]}

    async def make(self, kind):
        """The name or id of a new thing of ours, so that no route finds it used up by another."""
        ours, name = self.ours, f"n{uuid.uuid4().hex[:12]}"
        match kind:
            case "name" | "session":
                return name
            case "upstream":
                return ours.upstream.url
            case "tenant":
                return ours.name
            case "partner":
                return self.partner
            case "tool":
                name = "books.find"
            case "spare":
                await ours.admin("POST", "tenants", {"name": name})
            case "app":
                await ours.new_app("*", name=name)
            case "credential":
                # A maintainer's, as only an admin may edit an admin's.
                body = {"tenant": ours.name, "name": name, "connectors": ["none"]}
                body["provider"] = {"type": "static", "value": SECRET}
                token, url = (await new_operator(ours, "maintainer"))["token"], ours.gateway.admin_url
                assert (
                    await send(ours, token, "POST", f"{url}/admin/v1/credentials", json=body)
                ).status == 200
            case "connector":
                await ours.register_file("crm.json", json.dumps(manifest(name, ours.upstream.url)))
            case "draft":
                text = json.dumps(manifest(name, ours.upstream.url))
                body = {"tenant": ours.name, "filename": "crm.json", "text": text}
                # Only its author may save it.
                token = (
                    self.staff["maintainer"]["token"] if hasattr(self, "staff") else ours.gateway.admin_token
                )
                started = await send(
                    ours, token, "POST", f"{ours.gateway.admin_url}/admin/v1/drafts", json=body
                )
                name = started.json["draft_id"]
            case "canary":
                name = await self.make("connector")
                body = {"tenant": ours.name, "filename": "crm.json", "canary_percent": 50}
                text = json.dumps(manifest(name, ours.upstream.url) | {"version": "1.1.0"})
                await ours.admin("POST", "connectors", body | {"text": text})
            case "review":
                await ours.admin("PATCH", f"tenants/{ours.name}", {"reviews": 1})
                name = await self.make("connector")
                await ours.admin("PATCH", f"tenants/{ours.name}", {"reviews": 0})
            case "shared":
                name = await self.make("connector")
                await ours.admin("POST", f"connectors/{name}/share", {"tenant": self.partner})
            case "limit":
                limit = {"concurrency": 1000, "locked": False}
                await ours.admin("PUT", f"tenants/{ours.name}/limits/{name}", limit)
            case "client":
                body = {"tenant": ours.name, "name": name, "app": "agent"}
                await ours.admin(
                    "POST", "clients", body | {"redirect_uris": ["https://chat.example.com/back"]}
                )
            case "idp":
                body = {"issuer": ours.upstream.url, "client_id": "gateway", "client_secret": SECRET}
                await ours.admin("PUT", f"idps/{name}", body, tenant=ours.name, unchecked="true")
            case "user":
                app = await ours.new_app("*", vouch_for_users=True)
                await ours.invoke("books.find", app=app, headers={"X-Reach-User": name})
                name = (await eventually(lambda: ours.admin("GET", "users", q=name)))[0]["key"]
            case "operator":
                await new_operator(ours, "viewer", name)
            case "schedule":
                body = {"tenant": ours.name, "name": name, "app": "agent", "action": "books.find"}
                await ours.admin("POST", "schedules", body | {"cron": "0 0 1 1 *"})
            case "file":
                url = f"{ours.gateway.url}/v1/files?name=a.txt"
                stored = await send(ours, ours.app["api_key"], "POST", url, data=b"a")
                name = stored.json["file"].rpartition("/")[2]
            case "sending":
                self._sent = await self.make("file")
                params = {"doc": f"reach://files/{self._sent}"}
                name = (await ours.invoke("books.file", params, allow_duplicate=True)).task_id
            case "sent":
                name = self._sent
            case "connection":
                await ours.admin("POST", "apps/agent/set", {"vouch_for_users": True}, tenant=ours.name)
                await ours.credential(name, {"type": "user_secret", "label": "Token"})
                auth = {"auth": {"type": "bearer", "credential": name}}
                await ours.register_file("crm.json", json.dumps(manifest(name, ours.upstream.url) | auth))
                link = (await ours.invoke(f"{name}.find", user_id=name)).error.details
                self._vouched, self._code = name, await code_for(link["url"], SECRET)
                name = link["connection_id"]
            case "vouched":
                return self._vouched
            case "code":
                return self._code
            case "task":
                name = (await ours.invoke("books.pay", {"ref": name})).task_id
            case "approval":
                name = (await ours.invoke("books.refund", {"ref": name})).task_id
            case "trace":
                name = (await ours.invoke("books.pay", {"ref": name})).trace_id
            case "alert":
                await ours.invoke("books.send", {"ref": name})
                name = (await ours.admin("GET", "alerts", tenant=ours.name))[0]["id"]
            case "callback":
                reply = await ours.invoke(
                    "books.find", mode="async", callback_url=f"{ours.upstream.url}/gone"
                )
                name = (await eventually(lambda: self._dead_callbacks(reply.task_id)))[0]
            case "key":
                name = (await ours.admin("GET", "keys"))["signing_keys"][0]["id"]
                await ours.admin("POST", "keys/rotate-signing")
                await asyncio.gather(self._settle_everything(), asyncio.sleep(SPREAD))
            case "node":
                name = await silent_node(ours)
            case _:
                pytest.fail(
                    f'Nothing makes a "{kind}". Add `case "{kind}":` to `make` in tests/api/world.py, '
                    "or to REQUESTS in tests/api/routes.py: "
                    '"METHOD /path": {"path": {"parameter": "<app>"}},',
                    pytrace=False,
                )
        self.private.add(name)
        return name

    async def fill(self, template):
        text = json.dumps(template)
        for kind in dict.fromkeys(re.findall(r"<([\w-]+)>", text)):
            text = text.replace(f"<{kind}>", await self.make(kind))
        return json.loads(text)

    async def _settle_everything(self):
        """A signing key stays while a task of its time may yet be completed."""
        for task in await self.ours.admin("GET", "tasks", limit=1000):
            if task["state"] == "UNKNOWN":
                await self.ours.admin("POST", f"tasks/{task['task_id']}/resolve", {"applied": True})
            elif task["state"] == "AWAITING_APPROVAL":
                await self.ours.admin("POST", f"tasks/{task['task_id']}/cancel")

    async def _dead_callbacks(self, task_id):
        dead = await self.ours.admin("GET", "callbacks", tenant=self.ours.name, state="dead")
        return [each["id"] for each in dead if each["task_id"] == task_id]


@asynccontextmanager
async def new_world(gateway):
    async with (
        upstream_server() as upstream,
        new_tenant(gateway, upstream) as ours,
        new_tenant(gateway, upstream) as theirs,
    ):
        upstream.on("/pay", hang_up)
        upstream.on("/find", {"found": False})
        upstream.on("/gone", answer({}, 410))
        await ours.register_file("crm.json", json.dumps(manifest("books", upstream.url)))
        world = World(ours, theirs)
        await ours.admin("POST", "tenants", {"name": world.partner})
        kinds = ("tool", "app", "credential", "connector", "operator", "task", "trace", "alert", "callback")
        world.things = {kind: await world.make(kind) for kind in (*kinds, "approval", "tenant")}
        yield world
