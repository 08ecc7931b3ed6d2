"""A system answers with as much as the gateway reads, in the shapes that cost most."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.stage import Stage, require, scene

LIMIT = 16 * 1024 * 1024
ROW = b'{"id":12345,"name":"Harbour Books","price":19.99,"tags":["a","b"],"open":true}'
DEEP = b"[" * 60 + b"]" * 60


def filled(item: bytes, size: int = LIMIT) -> bytes:
    return b"[" + b",".join([item] * ((size - 200) // (len(item) + 1))) + b"]"


def manifest(url: str, **action: Any) -> str:
    read = {"name": "rows.list", "description": "List the rows.", "request": {"method": "GET", "path": "/"}}
    actions = [{**read, "input_schema": {"type": "object"}, "timeout": 240, **action}]
    return json.dumps(
        {"kind": "http", "name": "big", "version": "1.0.0", "base_url": url, "actions": actions}
    )


def read_at_once(stage: Stage, key: str, count: int = 1) -> str:
    with stage.watched(), ThreadPoolExecutor(count) as threads:
        calls = [threads.submit(stage.invoke, key, "rows.list", metadata={"wait": 240}) for _ in range(count)]
        for call in calls:
            reply = call.result()
            require(reply["status"] == "success" and reply["truncated"] and reply["data"], reply)
    return f"{count} cut to size"


@scene("answer-rows")
def rows(stage: Stage) -> str:
    return read_at_once(stage, stage.tenant("busy", manifest(stage.serve_body(filled(ROW)))))


@scene("answer-deep")
def deep(stage: Stage) -> str:
    return read_at_once(stage, stage.tenant("busy", manifest(stage.serve_body(filled(DEEP)))))


@scene("answer-rows-24")
def many(stage: Stage) -> str:
    return read_at_once(stage, stage.tenant("busy", manifest(stage.serve_body(filled(ROW)))), 24)
