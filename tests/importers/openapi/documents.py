"""Small documents, and what importing makes of them."""

import json

from agent_reach.connectors.kinds import load_manifest
from agent_reach.importers.openapi.importer import import_openapi
from agent_reach.manifest.variables import fill_variables

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def content(schema, media="application/json", **more):
    return {"content": {media: {"schema": schema}}, **more}


def parameter(name, place, schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, **more}


def document(method="post", path="/it", schemas=None, version="3.0.3", root=None, **operation):
    """Its one operation becomes the action `api.it`."""
    paths = {path: {method: {"operationId": "it", **operation}}}
    return {"openapi": version, "paths": paths, "components": {"schemas": schemas or {}}, **(root or {})}


def imported(written, base_url="http://127.0.0.1:9", **options):
    text = written if isinstance(written, str) else json.dumps(written)
    return import_openapi(text, "api.yaml", name="api", base_url=base_url, **options)


def manifest_of(result):
    return load_manifest(fill_variables(result.manifest, "api.yaml", {}), "api.yaml")


async def serve(shop, written):
    result = imported(written, shop.upstream.url)
    assert result.skipped == []
    await shop.register_file("api.yaml", fill_variables(result.manifest, "api.yaml", {}))


async def sent(shop, params):
    reply = await shop.invoke("api.it", params)
    assert reply.status == "success", reply.error
    return shop.upstream.received[-1]


async def refused(shop, params):
    reply = await shop.invoke("api.it", params)
    return reply.status == "rejected" and reply.error.code == "invalid_params"
