"""schemathesis, on both ports. For a longer run: FUZZ_EXAMPLES=300 FUZZ_SEED=2 pytest --timeout 0"""

import asyncio
import os
import re
from urllib.parse import quote

import hypothesis
import requests
import schemathesis
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.api.world import new_operator, new_world, send

EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 6)), int(os.environ.get("FUZZ_SEED", 1))
ADDRESS = re.compile(r"url|uri|origin|host|addr|endpoint|proxy", re.I)
# Others may find an address of their own, as a cloud's SDK does.
CONTAINED_PROVIDERS = (
    *("static", "oauth2_client_credentials", "oauth2_refresh_token"),
    *("vault_kv", "vault_dynamic", "vault_token"),
)
# Generating costs more than sending, so both databases get the same ones.
CASES = {}


def contained(value, mock, key=""):
    """Generated input with nothing left in it that the gateway could connect to, read or run."""
    if isinstance(value, list):
        return [contained(each, mock, key) for each in value]
    if isinstance(value, str):
        return mock if ADDRESS.search(key) or "://" in value else value
    if not isinstance(value, dict):
        return value
    if key == "provider" and value.get("type") not in CONTAINED_PROVIDERS:
        return {"type": "none"}
    if str(value.get("filename")).lower().endswith(".py"):
        value = value | {"text": "pass"}
    return {name: contained(each, mock, name) for name, each in value.items()}


def test_generated_input_names_only_the_mock():
    made = {"a": ["ftp://x"], "metadata": {"callback_url": "x"}, "provider": {"type": "cloud"}, "n": "kept"}
    safe = {"a": ["mock"], "metadata": {"callback_url": "mock"}, "provider": {"type": "none"}, "n": "kept"}
    assert contained(made, "mock") == safe
    assert contained({"filename": "a.PY", "text": "x()"}, "mock")["text"] == "pass"


def aim(case, things):
    """At things that exist, or few requests would get past a 404."""
    for collection, name in re.findall(r"(\w+?)s?/\{(\w+)\}", case.path):
        if collection in things and name != "verb":
            case.path_parameters[name] = quote(things[collection])
    for part in (case.query, case.body):
        if isinstance(part, dict):
            real = {"tenant": things["tenant"], "action": things["tool"], "tenants": [things["tenant"]]}
            part.update({name: value for name, value in real.items() if name in part})


def cases_for(operation):
    if operation.label not in CASES:
        made = CASES[operation.label] = []

        @hypothesis.seed(SEED)
        @hypothesis.settings(
            max_examples=EXAMPLES,
            phases=[hypothesis.Phase.generate],
            deadline=None,
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(st.one_of([operation.as_strategy(mode) for mode in GenerationMode]))
        def generate(case):
            made.append(case)

        generate()
    return CASES[operation.label]


def explore(world, operation, url, token, session):
    statuses = []
    for number, case in enumerate(cases_for(operation)):
        if number % 3 != 2:
            aim(case, world.things)
        case.body, case.query = (contained(part, world.ours.upstream.url) for part in (case.body, case.query))
        response = case.call(url, session, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        statuses.append(response.status_code)
        # The gateway answers 503 when it fails inside.
        if response.status_code >= 500:
            world.faults.append(f"{response.status_code} {case.method} {response.request.url} {case.body!r}")
    return statuses


async def test_no_generated_request_fails_inside_the_gateway(own_gateway, database_env):
    gateway = own_gateway(env=database_env)
    async with new_world(gateway) as world:
        world.faults, admin = [], await new_operator(world.ours, "admin")
        for url, token in ((gateway.url, world.ours.app["api_key"]), (gateway.admin_url, admin["token"])):
            document, statuses = (await send(world.ours, None, "GET", f"{url}/openapi.json")).json, []
            del document["security"]
            with requests.Session() as session:
                session.trust_env = False
                for operation in schemathesis.openapi.from_dict(document).get_all_operations():
                    statuses += await asyncio.to_thread(explore, world, operation.ok(), url, token, session)
            assert {200, 400, 404} <= set(statuses)

    assert world.faults == []
    assert "failed inside the gateway" not in gateway.log
