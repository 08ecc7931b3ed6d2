"""Apollo's federated gateway, from `tests/graphql/federation.js`. Scripted where it cannot fail so."""

import uuid

import graphql
from aiohttp import web

from tests.connectors import manuals
from tests.connectors.failures.rows import Row
from tests.support.docs import ROOT
from tests.support.node import node_server
from tests.support.upstream import answer, cut_off, hang_up

NOT_BEGUN = (
    "The GraphQL specification, Response: an error from before execution gives an answer with no `data` key, "
    "and one from during it gives `data`, if only a null."
)
NO_PATH = (
    "graphql-core's graphql.py returns the errors of validation, with a null `data`, in place of executing. "
    "Errors of execution come with a path."
)
PLACE = "order(ref: $ref, how: $how)"
ORDER = "mutation ($ref: String!, $how: String!) { %s { id invoice } }"


def federation():
    return node_server(ROOT / "tests/graphql", "federation.js")


async def call(scene, url, document, params, **keys):
    """With a token that can be refreshed, so that a needless second attempt would be made."""
    scene.upstream.on("/token", lambda _: {"access_token": uuid.uuid4().hex, "expires_in": 600})
    client = {"token_url": f"{scene.upstream.url}/token", "client_id": "bot", "client_secret": "not-a-secret"}
    await scene.shop.credential("store", {"type": "oauth2_client_credentials", **client})
    action = manuals.action("order", *params, document=document)
    auth = {"type": "bearer", "credential": "store"}
    await manuals.register(
        scene.shop, {"kind": "graphql", "base_url": url, "auth": auth, "actions": [action], **keys}
    )
    return await scene.shop.invoke("order", params)


def apollo(how, document=ORDER % PLACE, **keys):
    async def provoke(scene):
        (url, counter), ref = scene.shared(federation), uuid.uuid4().hex
        reply = await call(scene, url, document, {"ref": ref, "how": how}, **keys)
        async with scene.shop.http.get(counter + ref) as placed:
            return reply, int(await placed.text())

    return provoke


def scripted(step, *, acts):
    async def provoke(scene):
        scene.upstream.on("/graphql", step)
        reply = await call(scene, f"{scene.upstream.url}/graphql", "mutation { order }", {}, retry={"max": 0})
        assert len(scene.upstream.at("/graphql")) == 1
        return reply, int(acts)

    return provoke


def graphql_core(received):
    schema = graphql.build_schema("type Query { ok: Int } type Mutation { other: Int }")
    return graphql.graphql_sync(schema, received.json["query"]).formatted


def errors(code):
    return {"errors": [{"message": "No.", "extensions": {"code": code}}]}


ROWS = [
    Row("`data`, and no errors", "success", None, apollo("fine")),
    *(
        Row("no `data` key: an error with a code", "business", "upstream_rejected", provoke, NOT_BEGUN)
        for provoke in (
            apollo("fine", ORDER % "order(ref: $ref, how: $how, nope: 1)"),
            apollo(7),
            scripted(errors("INVALID_VARIABLE"), acts=False),
        )
    ),
    *(
        Row(
            "no `data` key: a code such as `UNAUTHENTICATED` or `FORBIDDEN`",
            "not_done",
            "upstream_auth",
            apollo(f"door {code}"),
            NOT_BEGUN,
        )
        for code in ("UNAUTHENTICATED", "FORBIDDEN")
    ),
    Row(
        "no `data` key: `THROTTLED` or `RATE_LIMITED`",
        "not_done",
        "upstream_rate_limited",
        apollo("door THROTTLED"),
        NOT_BEGUN,
    ),
    *(
        Row(
            "no `data` key: a code like `INTERNAL_SERVER_ERROR` or `TIMEOUT`, or an unknown one in a 5xx",
            "maybe_done",
            "upstream_error",
            scripted(step, acts=True),
        )
        for step in (errors("INTERNAL_SERVER_ERROR"), answer(errors("OOPS"), 500))
    ),
    Row(
        "failed validation: no data, and errors with `locations` but no `path` or code",
        "business",
        "upstream_rejected",
        scripted(graphql_core, acts=False),
        NO_PATH,
    ),
    Row(
        "each top-level field failed itself, with a code in `refusals`",
        "business",
        "upstream_rejected",
        apollo("refuse OUT_OF_STOCK", refusals=["OUT_OF_STOCK"]),
        "The manifest's author says so.",
    ),
    *(
        Row(
            'any other error, whatever its code, even beside `"data": null`',
            "maybe_done",
            "upstream_error",
            provoke,
        )
        for provoke in (
            apollo("billing 401"),
            apollo("billing 401", refusals=["UNAUTHENTICATED"]),
            apollo("billing 403"),
            apollo("billing 429"),
            apollo("throw UNAUTHENTICATED"),
            apollo("throw BAD_USER_INPUT"),
            apollo("invoice NOT_FOUND", refusals=["NOT_FOUND"]),
        )
    ),
    *(
        Row(
            "a 2xx that is not GraphQL, or is cut off",
            "maybe_done",
            "invalid_result",
            scripted(step, acts=True),
        )
        for step in (lambda _: web.Response(text="<html>Sign in</html>"), cut_off)
    ),
    Row("the connection breaks", "maybe_done", "upstream_disconnected", scripted(hang_up, acts=True)),
]
