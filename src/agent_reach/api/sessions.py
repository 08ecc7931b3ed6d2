"""Where an app starts a session, and says what its user has said in it."""

from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, StrictFloat, StrictInt, StrictStr
from typing_extensions import TypedDict

from agent_reach.api.base import Caller, InPath
from agent_reach.api.services import Services
from agent_reach.api.wire import parse_json
from agent_reach.calls.layers.session import caller_in
from agent_reach.net.offload import in_turn
from agent_reach.policy.known import MAX_LENGTH, canonical, values_in_words
from agent_reach.protocol.replies import Refusal

MAX_TEXT = 100_000
MAX_GIVEN = 1000


class UserWords(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str = Field("", max_length=MAX_TEXT, description="What the user typed or said, and nothing else.")
    values: list[StrictStr | StrictInt | StrictFloat] = Field(
        [], max_length=MAX_GIVEN, description="Each is known as a whole, such as an address that they picked."
    )


class Session(TypedDict):
    session_id: str


class TrustedWords(Session):
    full: Annotated[bool, Field(description="The session had no room for some of them.")]


def add_routes(router: APIRouter, services: Services) -> None:
    @router.post("/sessions")
    async def start_session(caller: Caller, request: Request) -> Session:
        """A session that has called nothing. It lasts a day, and is the proven user's if there is one."""
        if (body := await request.body()).strip() and parse_json(body):
            raise Refusal(
                "invalid_request",
                "Starting a session takes no body. Send the user's words to POST /v1/sessions/{id}/trusted.",
            )
        policy = services.policies.of(caller.app.tenant)
        return {"session_id": await services.sessions.start(caller_in(caller, None), policy)}

    @router.post("/sessions/{session_id:path}/trusted")
    async def trust_words(
        caller: Caller, request: Request, session_id: InPath, body: UserWords
    ) -> TrustedWords:
        """Makes the values in the user's own words known to the session. Repeating it is safe."""
        if not session_id:
            raise Refusal("invalid_request", "The session's id is empty. Get one from POST /v1/sessions.")
        # Read again, as pydantic would round a long number.
        given = [canonical(each) for each in parse_json(await request.body()).get("values", ())]
        if None in given:
            raise Refusal(
                "invalid_request", f"Each of `values` is a number, or 1 to {MAX_LENGTH} characters."
            )
        said = await in_turn(caller.app.tenant, len(body.text), values_in_words, body.text)
        values = [*filter(None, given), *sorted(said, key=len)]
        whole = await services.sessions.learn(caller_in(caller, session_id), values)
        return {"session_id": session_id, "full": not whole}
