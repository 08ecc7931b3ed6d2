"""Every route of both ports, read from the applications themselves, and a valid request for each.

A new route needs nothing here if it names only things in `World.make`, and requires only fields in `FIELDS`.
Otherwise test_routes.py fails, and names the table that lacks a line.
"""

import inspect
import json
import re
from dataclasses import dataclass, fields
from unittest.mock import MagicMock

import pytest
from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from agent_reach.api.admin.operations import all_operations
from agent_reach.api.admin.routes import admin_app, role_of
from agent_reach.api.gateway import gateway_app
from agent_reach.api.services import Services
from agent_reach.console.site import with_console
from tests.api.mcp.clients import CALL, OLD, headers_for, message
from tests.api.world import SECRET, manifest

# For anyone.
OPEN = {"GET /healthz", "GET /readyz", "GET /openapi.json"}
# The console's. They show nothing of the gateway.
CONSOLE_OPEN = {
    *("GET /", "GET /console", "GET /console/prefer", "GET /console/static/{name}"),
    *("GET /console/sign-in", "POST /console/sign-in"),
    *("GET /console/sign-in/{idp}/start", "GET /console/sign-in/{idp}/callback"),
}
# Neither an app's key nor an operator's token opens these.
OWN_TOKEN = {"POST /v1/tasks/{task_id}/complete"}
OPERATIONS = {f"{each.method} /admin/v1{each.path}": each for each in all_operations()}
# Not a GET, and yet nothing to audit. Only these may be open to viewers.
CHANGES_NOTHING = {route for route, each in OPERATIONS.items() if each.method != "GET" and not each.audited}
# One command runs both, and programs that read the trail know its name.
AUDITED_AS = {"task.reconcile-all": "task.reconcile"}

# Values for required fields of a body or a query. `<app>` stands for a new app of the tenant's, and so on.
FIELDS = {
    "action": "<tool>",
    "app": "<app>",
    "applied": True,
    "connectors": ["*"],
    "cron": "0 0 1 1 *",
    "filename": "crm.json",
    "limits": {"roomy": {"concurrency": 1000}},
    "name": "<name>",
    "provider": {"type": "static", "value": SECRET},
    "q": "pay",
    "reason": "Checked by hand.",
    "redirect_uris": ["https://chat.example.com/callback"],
    "role": "admin",
    "tenant": "<tenant>",
    "text": json.dumps(manifest("<name>", "<upstream>")),
}

# What a route needs beyond that. `path` has values for its parameters, and `json` is its whole body.
REQUESTS = {
    "POST /mcp": {"json": message(OLD, "tools/call", {"name": "<tool>"})},
    "POST /mcp/search": {"json": message(OLD, "tools/call", {"name": CALL, "arguments": {"name": "<tool>"}})},
    "POST /v1/connections/{connection_id}/confirm": {"json": {"user_id": "<vouched>", "code": "<code>"}},
    "POST /admin/v1/invoke": {"json": {"action": "<tool>"}},
    "GET /admin/v1/lint": {"query": {"connector": "<connector>"}},
    "GET /admin/v1/approvals/{task_id}/files/{file_id}": {
        "path": {"task_id": "<sending>", "file_id": "<sent>"}
    },
    "POST /admin/v1/apps/{app}/set": {"json": {"require_signature": True}},
    "POST /admin/v1/connectors/{name}/approve": {"path": {"name": "<review>"}},
    "POST /admin/v1/connectors/{name}/reject": {"path": {"name": "<review>"}},
    "POST /admin/v1/connectors/{name}/canary": {"path": {"name": "<canary>"}, "json": {"percent": 7}},
    "POST /admin/v1/connectors/{name}/promote": {"path": {"name": "<canary>"}},
    "POST /admin/v1/connectors/{name}/rollback": {"path": {"name": "<canary>"}},
    "POST /admin/v1/connectors/{name}/share": {"json": {"tenant": "<partner>"}},
    "POST /admin/v1/connectors/{name}/unshare": {
        "path": {"name": "<shared>"},
        "query": {"tenant": "<tenant>"},
        "json": {"tenant": "<partner>"},
    },
    "DELETE /admin/v1/tenants/{tenant}": {"path": {"tenant": "<spare>"}},
    "POST /admin/v1/tenants/{tenant}/applied": {"json": {"made": {"app": ["<app>"]}}},
    "PUT /admin/v1/tenants/{tenant}/limits/{name}": {"json": {"concurrency": 999}},
    "PUT /admin/v1/tenants/{tenant}/policy": {"json": {"redact": [{"actions": ["*"], "fields": ["<name>"]}]}},
    "POST /admin/v1/tenants/{tenant}/policy/test": {"json": {"rules": []}},
    "PATCH /admin/v1/schedules/{name}": {"json": {"cron": "0 0 2 1 *"}},
    "PUT /admin/v1/idps/{name}": {
        "query": {"tenant": "<tenant>", "unchecked": "true"},
        "json": {"issuer": "<upstream>", "client_id": "gateway", "client_secret": SECRET},
    },
    "GET /admin/v1/idps/{name}": {"query": {"tenant": "<tenant>"}},
    "DELETE /admin/v1/idps/{name}": {"query": {"tenant": "<tenant>"}},
    "POST /admin/v1/idps/{name}/doctor": {"query": {"tenant": "<tenant>"}},
    "POST /admin/v1/callbacks/replay": {"query": {"id": "<callback>"}},
    "POST /admin/v1/callbacks/drop": {"query": {"id": "<callback>"}},
    "POST /admin/v1/operators/{name}/revoke": {"json": {"tenants": ["<tenant>"]}},
}

HEADERS = headers_for(OLD, "tools/call")


def add_a_line(problem, table, line):
    pytest.fail(f"{problem}\nAdd to {table} in tests/api/routes.py:\n    {line}", pytrace=False)


@dataclass
class Route:
    admin_port: bool
    method: str
    path: str
    # The least that an operator must be. None on the agents' port.
    role: str | None
    openapi: dict

    def __str__(self):
        return f"{self.method} {self.path}"

    @property
    def parameters(self):
        return self._operation.get("parameters", [])

    @property
    def _operation(self):
        return self.openapi["paths"].get(self.path, {}).get(self.method.lower(), {})

    def misfits(self, status, answer):
        """Where the answer differs from its documented schema, or has a key that this does not declare."""
        content = self._operation["responses"][str(status)]["content"]
        if "*/*" in content:
            return []
        schema, answer = content["application/json"]["schema"], answer.json
        closed = {
            name: each | {"additionalProperties": False} if "properties" in each else each
            for name, each in self.openapi["components"]["schemas"].items()
        }
        errors = Draft202012Validator(schema | {"components": {"schemas": closed}}).iter_errors(answer)
        return [f"{each.json_path}: {best_match([each]).message[:300]}" for each in errors]

    def template(self):
        """`path`, `query` and `json`, with placeholders."""
        given = REQUESTS.get(str(self), {})
        declared = {each["name"]: each for each in self.parameters}

        def in_path(match):
            # In /apps/{name}, the name is an app's.
            collection, name = match.groups()
            choices = self._resolved(declared.get(name, {}).get("schema", {})).get("enum")
            default = choices[0] if choices else f"<{collection.removesuffix('s')}>"
            return f"{collection}/{given.get('path', {}).get(name, default)}"

        query = given.get("query", {})
        needed = [name for name, each in declared.items() if each["in"] == "query" and each.get("required")]
        content = self._operation.get("requestBody", {}).get("content", {}).get("application/json")
        body = given.get("json")
        if body is None and content:
            body = {name: self._field(name) for name in self._resolved(content["schema"]).get("required", [])}
        return {
            "path": re.sub(r"([^/]*)/\{(\w+)\}", in_path, self.path),
            "query": {name: self._field(name) for name in needed if name not in query} | query,
            "json": body,
        }

    def _field(self, name):
        if name not in FIELDS:
            add_a_line(f"{self} requires `{name}`.", "FIELDS", f'"{name}": <a valid value>,')
        return FIELDS[name]

    def _resolved(self, schema):
        name = schema.get("$ref", "").rpartition("/")[2]
        return self.openapi["components"]["schemas"][name] if name else schema


def _tables(app):
    """The routers, and the dictionaries from path to application, that an ASGI application leads to."""
    if isinstance(app, FastAPI) or (isinstance(app, dict) and app and all(str(k)[:1] == "/" for k in app)):
        yield app
    elif inspect.isfunction(app):
        for held in inspect.getclosurevars(app).nonlocals.values():
            yield from _tables(held)
    elif "app" in getattr(app, "__dict__", ()):
        yield from _tables(app.app)


def _routes(app, admin_port):
    """Not from the OpenAPI document, which a route can stay out of."""
    tables = list({id(each): each for each in _tables(app)}.values())
    [openapi] = [table.openapi() for table in tables if isinstance(table, FastAPI)]
    least = "admin" if admin_port else None
    for table in tables:
        if isinstance(table, dict):
            yield from (Route(admin_port, "POST", path, least, openapi) for path in table)
            continue
        for route in iter_route_contexts(table.routes):
            declares = admin_port and hasattr(route.original_route, "dependant")
            role = role_of(route.original_route) if declares else least
            for method in sorted((route.methods or {"GET"}) - {"HEAD"}):
                yield Route(admin_port, method, route.path_format.replace("/{path}", "/"), role, openapi)


_SERVICES = Services(**{each.name: MagicMock() for each in fields(Services) if each.init})
ROUTES = [*_routes(gateway_app(_SERVICES), False), *_routes(admin_app(_SERVICES), True)]
_WITH_CONSOLE = _routes(with_console(admin_app(_SERVICES), _SERVICES, ""), True)
CONSOLE = [each for each in _WITH_CONSOLE if str(each) not in set(map(str, ROUTES))]
