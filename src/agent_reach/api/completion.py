"""Where an outside system reports the end of a deferred task. Its token is its only credential."""

import msgspec
from fastapi import APIRouter, Request

from agent_reach.api.base import REFUSALS, InPath, guarded_by
from agent_reach.api.services import Services
from agent_reach.api.wire import parse_json, read_body
from agent_reach.net.offload import OffloadFailed, in_turn, offload
from agent_reach.protocol.jsonio import LARGE_BYTES, MEDIUM_BYTES, Packed, packed
from agent_reach.protocol.replies import Refusal
from agent_reach.protocol.requests import MAX_BODY_BYTES
from agent_reach.tasks.notices import Notice, NoticeError

_BODY = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Notice"}}}}
_TOKEN = {"name": "token", "in": "query", "required": True, "schema": {"type": "string"}}


def completion_routes(services: Services) -> APIRouter:
    async def guard(request: Request, headers: dict[str, str]) -> bytes:
        token = request.query_params.get("token", "")
        request.state.round = services.notices.require_token(request.path_params["task_id"], token)
        return await read_body(request.scope, request.receive, headers, MAX_BODY_BYTES)

    router = APIRouter(prefix="/v1", route_class=guarded_by(guard), responses=REFUSALS)

    @router.post(
        "/tasks/{task_id}/complete",
        openapi_extra={"requestBody": _BODY, "parameters": [_TOKEN], "security": []},
    )
    async def complete_task(request: Request, task_id: InPath) -> dict[str, str | bool]:
        """Answers once the notice is on disk. Repeating it is safe."""
        body = await request.body() or b"{}"
        if len(body) <= MEDIUM_BYTES:
            notice = _notice_in(body)
        else:
            # Nothing here tells its tenant yet, so all notices share one turn.
            elsewhere = offload if len(body) > LARGE_BYTES else in_turn
            try:
                notice = await elsewhere("", len(body), _notice_in, body)
            except OffloadFailed as failure:
                raise Refusal("unavailable", f"The notice was not read: {failure}. Send it again.") from None
        await services.notices.receive(task_id, request.state.round, notice)
        return {"task_id": task_id, "received": True}

    return router


def _notice_in(body: bytes) -> Notice:
    try:
        notice = msgspec.convert(parse_json(body), Notice)
    except msgspec.ValidationError as error:
        raise Refusal(
            "invalid_request",
            f'{str(error)[:300]}. Send {{"data": ...}}, or {{"error": "why"}} for a failure.',
        ) from None
    notice.data = packed(notice.data)
    if isinstance(notice.error, NoticeError) and isinstance(packed(notice.error.details), Packed):
        notice.error.details = None
    return notice
