"""The admin OpenAPI document says what each operation answers. test_routes.py holds real answers to it."""

import json
import re
from dataclasses import fields
from unittest.mock import MagicMock

import msgspec
import pytest
from pydantic import ValidationError
from starlette.routing import Match

from agent_reach.api.admin import routes
from agent_reach.api.admin.operation import Actor
from agent_reach.api.admin.operations.apps import list_apps
from agent_reach.api.admin.operations.calls import invoke
from agent_reach.api.admin.paging import Paging
from agent_reach.api.services import Services
from agent_reach.identity.operators import Operator
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import InvokeRequest, Metadata
from tests.api.routes import OPERATIONS, ROUTES

DOCUMENT = next(each.openapi for each in ROUTES if each.admin_port)
SCHEMAS = DOCUMENT["components"]["schemas"]


def services():
    return Services(**{each.name: MagicMock() for each in fields(Services) if each.init})


def test_every_answer_has_named_fields():
    for route, operation in OPERATIONS.items():
        method, path = route.split()
        answer = DOCUMENT["paths"][path][method.lower()]["responses"][str(operation.status)]
        if "*/*" in answer["content"]:  # A file.
            continue
        schema = answer["content"]["application/json"]["schema"]
        name = schema.get("items", schema).get("$ref", "").rpartition("/")[2]
        assert SCHEMAS.get(name, {}).get("properties"), f"Have {operation.name} return a TypedDict."


def test_every_reference_leads_somewhere():
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', json.dumps(DOCUMENT))) <= set(SCHEMAS)


def test_no_answer_takes_the_name_of_an_input(monkeypatch):
    monkeypatch.setattr(routes, "document_answers", lambda *_: None)
    inputs = routes.admin_app(services()).openapi()["components"]["schemas"]
    assert [name for name, schema in inputs.items() if SCHEMAS[name] != schema] == []


def test_no_schema_is_made_at_start(monkeypatch):
    monkeypatch.setattr(msgspec.json, "schema_components", made := MagicMock())
    routes.admin_app(services())
    made.assert_not_called()


def test_a_request_builds_no_route_but_its_own():
    table = [each for each in routes.admin_app(services()).routes if "_build" in vars(each)]
    scope = {"type": "http", "method": "GET", "path": "/metrics"}
    found = [each for each in table if each.matches(scope)[0] is Match.FULL]
    assert [each.path for each in found] == ["/metrics"]
    assert [each for each in table if "_build" not in vars(each)] == found


async def test_input_from_this_process_is_checked_as_a_routes_is():
    actor = Actor(Operator("mei", admin=True), services())
    with pytest.raises(Refusal, match="session_id"):
        await invoke(actor, InvokeRequest("pay", metadata=Metadata(session_id="a\nb")), "shop")
    with pytest.raises(ValidationError, match="limit"):
        await list_apps(actor, paging=Paging(limit=0))
