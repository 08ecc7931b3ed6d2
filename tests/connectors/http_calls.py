"""Calls one `http` action directly, as the pipeline would."""

import asyncio
import json
import pickle
import time

from agent_reach.connectors.base import Host, Invocation, Unread
from agent_reach.connectors.http import KIND
from agent_reach.connectors.kinds import load_manifest
from agent_reach.net.addresses import OffLimits
from agent_reach.net.offload_child import LENGTH, message
from agent_reach.protocol.requests import Caller

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def manifest_of(request, names=(), *, url="http://127.0.0.1:9", action=(), **top):
    schema = {"type": "object", "properties": {name: {} for name in names}}
    action = {"name": "a", "description": "A.", "input_schema": schema, "request": request, **dict(action)}
    document = {"kind": "http", "name": "c", "version": "1.0.0", "base_url": url, "actions": [action], **top}
    return stored_and_revived(load_manifest(json.dumps(document), "c.json"))


def stored_and_revived(manifest):
    stored = manifest.model_dump(mode="json", by_alias=True, exclude_unset=True)
    revived = KIND.manifest.model_validate(json.loads(json.dumps(stored)))
    assert revived == manifest
    return revived


def invocation_of(action, params=None, *, secret="s3cret", timeout=20):
    async def get_credential(name, scope):
        if isinstance(secret, Exception):
            raise secret
        return secret

    caller = Caller("shop", "app-1", "bot")
    deadline = time.monotonic() + timeout
    return Invocation(action, params or {}, caller, "a" * 32, TRACEPARENT, "task-1", deadline, get_credential)


def read(answer):
    """As another process would read a large one."""
    return pickle.loads(message(answer.read)[LENGTH.size :])() if isinstance(answer, Unread) else answer


async def run(manifest, invocation):
    connector = KIND.open(manifest, Host("shop", off_limits=OffLimits.none()))
    try:
        async with asyncio.timeout(invocation.deadline - time.monotonic()):
            return read(await connector.call(invocation))
    finally:
        await connector.close()


async def call(manifest, params=None, **options):
    assert manifest.actions[0].unsendable(params or {}) == []
    return await run(manifest, invocation_of(manifest.actions[0], params, **options))
