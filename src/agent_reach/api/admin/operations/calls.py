"""An operator's own calls."""

from functools import partial
from typing import Annotated, Any

import msgspec
from fastapi import Body
from pydantic import PlainValidator

from agent_reach.api.admin.models import Name
from agent_reach.api.admin.operation import operation
from agent_reach.api.base import Filter
from agent_reach.api.invoke import malformed, request_of
from agent_reach.api.services import Services
from agent_reach.identity.authentication import Principal
from agent_reach.identity.operator_scope import OperatorScope
from agent_reach.protocol.ids import new_id
from agent_reach.protocol.replies import Refusal, Reply
from agent_reach.protocol.requests import InvokeRequest
from agent_reach.store.audit import Audit


def _checked(body: Any) -> InvokeRequest:
    if isinstance(body, InvokeRequest):
        # A struct's constructor checks nothing.
        body = msgspec.structs.asdict(body) | {"metadata": msgspec.to_builtins(body.metadata)}
    try:
        return msgspec.convert(body, InvokeRequest)
    except msgspec.ValidationError as error:
        raise malformed(error) from None


Call = Annotated[InvokeRequest, Body(), PlainValidator(_checked)]


@operation("call", "POST /invoke", "maintainer")
async def invoke(
    services: Services, access: OperatorScope, body: Call, tenant: Name, app: Filter = None
) -> Reply:
    """Make a real call, as in `/v1/invoke`: with every scope, or as the app that is named."""
    access.require(tenant)
    caller = (
        services.app_store.app_named(app, [tenant])
        if app
        else services.app_store.operator_app(access.operator.name, tenant)
    )
    call = request_of(Principal(caller), body, new_id(), {})
    if call.mode == "stream":
        raise Refusal("invalid_request", "Only /v1/invoke streams. Use `sync` or `async` here.")
    made = {"app": caller.name, "trace_id": call.trace_id}
    await services.database.transact(partial(Audit(tenant, call.name).keep, after=made))
    return await services.pipeline.invoke(call)
