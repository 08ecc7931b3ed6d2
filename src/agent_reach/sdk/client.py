"""The async client and its sync twin. They only carry out the plans of `plans.py`."""

import asyncio
import copy
import inspect
import time
import weakref
from collections.abc import AsyncGenerator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from typing import Any, Literal, Self, TypeVar, Unpack, overload

import httpx

from agent_reach.protocol.replies import Reply, Task
from agent_reach.sdk.calls import CallMetadata, Params
from agent_reach.sdk.endpoint import Endpoint
from agent_reach.sdk.events import is_event_stream
from agent_reach.sdk.files import Destination, File, Source, Upload, is_download, save, save_async
from agent_reach.sdk.plans import Plan, Planner, ToolFormat, Values
from agent_reach.sdk.signers import PrivateKey
from agent_reach.sdk.streams import Stream, SyncStream
from agent_reach.sdk.tool_calls import TurnMetadata, read_tool_calls, result_messages
from agent_reach.sdk.users import UserToken

T = TypeVar("T")

# No cap, so that slow calls cannot hold up a quick one. Idle connections go before the server's 5 s are
# up, because a request that crosses the server's closing of its connection looks like a lost reply.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)

_Pool = tuple[httpx.AsyncClient, AsyncGenerator[httpx.AsyncClient, None]]


class Client:
    """Calls a gateway as one app.

    The first three arguments default to AGENT_REACH_URL, AGENT_REACH_APP_ID and AGENT_REACH_APP_SECRET.
    `private_key`, or AGENT_REACH_PRIVATE_KEY, takes the secret's place: an Ed25519 key's PEM, or its path.
    `max_retries` counts further tries after a failed connection or a lost reply.
    """

    def __init__(
        self,
        gateway_url: str | None = None,
        app_id: str | None = None,
        app_secret: str | None = None,
        default_tenant: str = "",
        *,
        private_key: PrivateKey | None = None,
        max_retries: int = 2,
    ) -> None:
        self._plans = Planner(
            Endpoint.configured(gateway_url, app_id, app_secret, default_tenant, private_key), max_retries
        )
        # Connections belong to one event loop, and a client may outlive several.
        self._pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
        # The client whose connections it uses, and leaves open.
        self._lender: Client | None = None

    def for_user(self, token: UserToken | None = None, *, user_id: str | None = None) -> Self:
        """A client whose calls, tasks, traces and files are this person's. It shares this one's connections.

        `token` is their access token, or a function that gives a fresh one. An app that vouches for its
        users gives `user_id` instead.
        """
        theirs = copy.copy(self)
        theirs._plans, theirs._lender = self._plans.for_user(token, user_id), self
        return theirs

    async def start_session(self, text: str = "", *, values: Values = ()) -> Self:
        """A client for one new conversation, which begins with these words of the user's. See `trust`."""
        return self.for_session(await self._run(self._plans.start_session(text, values)))

    def for_session(self, session_id: str) -> Self:
        """A client for a session that was started earlier. It shares this one's connections."""
        within = copy.copy(self)
        within._plans, within._lender = self._plans.for_session(session_id), self
        return within

    @property
    def session_id(self) -> str | None:
        return self._plans.session_id

    async def trust(self, text: str = "", *, values: Values = ()) -> None:
        """Tell the session what the user has said, so that a policy knows the values in it.

        Never give it what a model or a tool wrote.
        """
        await self._run(self._plans.trust(text, values))

    async def invoke(
        self,
        action: str,
        params: Params = None,
        *,
        mode: Literal["sync", "async"] = "sync",
        **metadata: Unpack[CallMetadata],
    ) -> Reply:
        """Call an action. Every outcome is a reply; `GatewayUnreachable` means that nothing was run.

        Give an `accepted` to `wait`. Repeat a `system_error` or a retryable `unknown` under
        `reply.error.details["idempotency_key"]`.
        """
        return await self._run(self._plans.invoke(action, params, mode, metadata))

    async def submit(self, action: str, params: Params = None, **metadata: Unpack[CallMetadata]) -> Reply:
        """Have a call stored and run in the background. The reply is `accepted`, unless it is refused."""
        return await self._run(self._plans.invoke(action, params, "async", metadata))

    async def wait(self, task_id_or_reply: str | Reply, timeout: float | None = None) -> Reply:
        """The task's reply once it has ended or is `unknown`, or `accepted` after `timeout` seconds."""
        return await self._run(self._plans.wait(task_id_or_reply, timeout))

    async def confirm_connection(self, connection_id: str, *, user_id: str, code: str) -> dict[str, str]:
        """For an app that vouches for its users: `user_id` is who brought the code, by its own sign-in."""
        return await self._run(self._plans.confirm_connection(connection_id, user_id, code))

    async def cancel(self, task_id: str) -> Task:
        """Ask for a task to stop. Only its `state` says whether it did."""
        return await self._run(self._plans.cancel(task_id))

    def stream(self, action: str, params: Params = None, **metadata: Unpack[CallMetadata]) -> Stream:
        """Iterate over the result for the chunks that the action emits, then read its `reply`."""
        call = self._plans.call(action, params, "stream", metadata)
        return Stream(call, lambda: self._run(self._plans.send(call)))

    async def get_task(self, task_id: str, wait: float | None = None) -> Task:
        """A task as it is now, or after up to `wait` seconds for it to end."""
        return await self._run(self._plans.get_task(task_id, wait))

    async def get_trace(self, trace_id: str) -> dict[str, Any]:
        """`{trace_id, calls}`: this app's calls under that id, with their attempts."""
        return await self._run(self._plans.get_trace(trace_id))

    async def upload(self, source: Source, name: str | None = None, content_type: str | None = None) -> File:
        """Store bytes, a path or a binary file for a day. Pass the result's `file` in a call's params.

        `name` defaults to the source's own, and `content_type` to what the name suggests.
        """
        with closing(await asyncio.to_thread(Upload, source, name, content_type)) as upload:
            return await self._run(self._plans.upload(upload))

    @overload
    async def download(self, file: str | Mapping[str, Any]) -> bytes: ...
    @overload
    async def download(self, file: str | Mapping[str, Any], to: Destination) -> None: ...
    async def download(self, file: str | Mapping[str, Any], to: Destination | None = None) -> bytes | None:
        """A file's bytes, or stream them `to` a binary file or a path. A path gets all of them or none.

        `file` is a reference, or a reply's `data` that has one.
        """
        return await save_async(await self._run(self._plans.download(file)), to)

    @overload
    async def generate_tool_definitions(
        self,
        format: ToolFormat = "openai",
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> list[Any]: ...
    @overload
    async def generate_tool_definitions(
        self,
        format: Literal["openapi"],
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> dict[str, Any]: ...
    async def generate_tool_definitions(
        self,
        format: str = "openai",
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> Any:
        """The tools that this app may call now, as a provider's `tools` argument, or an OpenAPI document.

        Give the `session_id` and `user_id` of the calls to come, for the versions that they will get.
        `read_result` adds the tool with which a model reads the rest of a result that was cut.
        """
        return await self._run(
            self._plans.tools(format, read_result, tag=tag, session_id=session_id, user_id=user_id)
        )

    async def search_tools(
        self,
        query: str,
        limit: int = 5,
        format: ToolFormat = "openai",
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> list[Any]:
        """The tools that best fit a request in plain words, best first."""
        return await self._run(
            self._plans.search(
                query, limit, format, read_result, tag=tag, session_id=session_id, user_id=user_id
            )
        )

    async def run_tool_calls(
        self, answer: object, *, concurrency: int = 8, **metadata: Unpack[TurnMetadata]
    ) -> list[Any]:
        """Run the tool calls in a model's answer, and return the messages that carry their results.

        `answer` is a response, message or list of calls from OpenAI, Anthropic or Gemini. The list is empty
        if it has no calls. Whatever goes wrong with a call is told to the model in that call's result.
        """
        calls = read_tool_calls(answer)
        plans = self._plans.turn(calls, concurrency, metadata)
        slots = asyncio.Semaphore(concurrency)

        async def run(plan: Plan[Reply]) -> Reply:
            async with slots:
                return await self._run(plan)

        return result_messages(calls, await asyncio.gather(*map(run, plans)))

    async def close(self) -> None:
        """Close the connections now. Otherwise they close with the event loop."""
        if not self._lender and (pool := self._pools.pop(asyncio.get_running_loop(), None)):
            await pool[1].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _http(self) -> httpx.AsyncClient:
        loop = asyncio.get_running_loop()
        if loop not in self._pools:
            for other in list(self._pools):
                if other.is_closed():
                    self._pools.pop(other, None)
            owner = _open_until_shutdown()
            self._pools[loop] = await anext(owner), owner
        return self._pools[loop][0]

    async def _run(self, plan: Plan[T]) -> T:
        answer: Any = None
        while True:
            try:
                step = plan.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if callable(step):
                try:
                    answer = await given if inspect.isawaitable(given := step()) else given
                except Exception as error:  # noqa: BLE001 - the plan raises it
                    answer = error
                continue
            if not isinstance(step, httpx.Request):
                await asyncio.sleep(step)
                continue
            try:
                answer = await (await self._http()).send(step, stream=True)
                if not (is_event_stream(answer) or is_download(answer)):
                    async with aclosing(answer):
                        await answer.aread()
            except httpx.RequestError as error:
                answer = error


async def _open_until_shutdown() -> AsyncGenerator[httpx.AsyncClient, None]:
    """An event loop closes its open generators before it ends, so `async with` is optional for users."""
    async with httpx.AsyncClient(limits=_LIMITS) as http:
        yield http


class SyncClient:
    """`Client` without `await`. Threads may share one."""

    def __init__(
        self,
        gateway_url: str | None = None,
        app_id: str | None = None,
        app_secret: str | None = None,
        default_tenant: str = "",
        *,
        private_key: PrivateKey | None = None,
        max_retries: int = 2,
    ) -> None:
        self._plans = Planner(
            Endpoint.configured(gateway_url, app_id, app_secret, default_tenant, private_key), max_retries
        )
        self._http = httpx.Client(limits=_LIMITS)
        self._close = weakref.finalize(self, self._http.close)
        self._lender: SyncClient | None = None

    def for_user(self, token: UserToken | None = None, *, user_id: str | None = None) -> Self:
        """A client whose calls, tasks, traces and files are this person's. It shares this one's connections.

        `token` is their access token, or a function that gives a fresh one. An app that vouches for its
        users gives `user_id` instead.
        """
        theirs = copy.copy(self)
        theirs._plans, theirs._lender = self._plans.for_user(token, user_id), self
        return theirs

    def start_session(self, text: str = "", *, values: Values = ()) -> Self:
        """A client for one new conversation, which begins with these words of the user's. See `trust`."""
        return self.for_session(self._run(self._plans.start_session(text, values)))

    def for_session(self, session_id: str) -> Self:
        """A client for a session that was started earlier. It shares this one's connections."""
        within = copy.copy(self)
        within._plans, within._lender = self._plans.for_session(session_id), self
        return within

    @property
    def session_id(self) -> str | None:
        return self._plans.session_id

    def trust(self, text: str = "", *, values: Values = ()) -> None:
        """Tell the session what the user has said, so that a policy knows the values in it.

        Never give it what a model or a tool wrote.
        """
        self._run(self._plans.trust(text, values))

    def invoke(
        self,
        action: str,
        params: Params = None,
        *,
        mode: Literal["sync", "async"] = "sync",
        **metadata: Unpack[CallMetadata],
    ) -> Reply:
        """Call an action. Every outcome is a reply; `GatewayUnreachable` means that nothing was run.

        Give an `accepted` to `wait`. Repeat a `system_error` or a retryable `unknown` under
        `reply.error.details["idempotency_key"]`.
        """
        return self._run(self._plans.invoke(action, params, mode, metadata))

    def submit(self, action: str, params: Params = None, **metadata: Unpack[CallMetadata]) -> Reply:
        """Have a call stored and run in the background. The reply is `accepted`, unless it is refused."""
        return self._run(self._plans.invoke(action, params, "async", metadata))

    def wait(self, task_id_or_reply: str | Reply, timeout: float | None = None) -> Reply:
        """The task's reply once it has ended or is `unknown`, or `accepted` after `timeout` seconds."""
        return self._run(self._plans.wait(task_id_or_reply, timeout))

    def confirm_connection(self, connection_id: str, *, user_id: str, code: str) -> dict[str, str]:
        """For an app that vouches for its users: `user_id` is who brought the code, by its own sign-in."""
        return self._run(self._plans.confirm_connection(connection_id, user_id, code))

    def cancel(self, task_id: str) -> Task:
        """Ask for a task to stop. Only its `state` says whether it did."""
        return self._run(self._plans.cancel(task_id))

    def stream(self, action: str, params: Params = None, **metadata: Unpack[CallMetadata]) -> SyncStream:
        """Iterate over the result for the chunks that the action emits, then read its `reply`."""
        call = self._plans.call(action, params, "stream", metadata)
        return SyncStream(call, lambda: self._run(self._plans.send(call)))

    def get_task(self, task_id: str, wait: float | None = None) -> Task:
        """A task as it is now, or after up to `wait` seconds for it to end."""
        return self._run(self._plans.get_task(task_id, wait))

    def get_trace(self, trace_id: str) -> dict[str, Any]:
        """`{trace_id, calls}`: this app's calls under that id, with their attempts."""
        return self._run(self._plans.get_trace(trace_id))

    def upload(self, source: Source, name: str | None = None, content_type: str | None = None) -> File:
        """Store bytes, a path or a binary file for a day. Pass the result's `file` in a call's params.

        `name` defaults to the source's own, and `content_type` to what the name suggests.
        """
        with closing(Upload(source, name, content_type)) as upload:
            return self._run(self._plans.upload(upload))

    @overload
    def download(self, file: str | Mapping[str, Any]) -> bytes: ...
    @overload
    def download(self, file: str | Mapping[str, Any], to: Destination) -> None: ...
    def download(self, file: str | Mapping[str, Any], to: Destination | None = None) -> bytes | None:
        """A file's bytes, or stream them `to` a binary file or a path. A path gets all of them or none.

        `file` is a reference, or a reply's `data` that has one.
        """
        return save(self._run(self._plans.download(file)), to)

    @overload
    def generate_tool_definitions(
        self,
        format: ToolFormat = "openai",
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> list[Any]: ...
    @overload
    def generate_tool_definitions(
        self,
        format: Literal["openapi"],
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> dict[str, Any]: ...
    def generate_tool_definitions(
        self,
        format: str = "openai",
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> Any:
        """The tools that this app may call now, as a provider's `tools` argument, or an OpenAPI document.

        Give the `session_id` and `user_id` of the calls to come, for the versions that they will get.
        `read_result` adds the tool with which a model reads the rest of a result that was cut.
        """
        return self._run(
            self._plans.tools(format, read_result, tag=tag, session_id=session_id, user_id=user_id)
        )

    def search_tools(
        self,
        query: str,
        limit: int = 5,
        format: ToolFormat = "openai",
        tag: str | None = None,
        *,
        session_id: str | None = None,
        user_id: str | None = None,
        read_result: bool = False,
    ) -> list[Any]:
        """The tools that best fit a request in plain words, best first."""
        return self._run(
            self._plans.search(
                query, limit, format, read_result, tag=tag, session_id=session_id, user_id=user_id
            )
        )

    def run_tool_calls(
        self, answer: object, *, concurrency: int = 8, **metadata: Unpack[TurnMetadata]
    ) -> list[Any]:
        """Run the tool calls in a model's answer, and return the messages that carry their results.

        `answer` is a response, message or list of calls from OpenAI, Anthropic or Gemini. The list is empty
        if it has no calls. Whatever goes wrong with a call is told to the model in that call's result.
        """
        calls = read_tool_calls(answer)
        plans = self._plans.turn(calls, concurrency, metadata)
        with ThreadPoolExecutor(concurrency) as threads:
            return result_messages(calls, list(threads.map(self._run, plans)))

    def close(self) -> None:
        """Close the connections now. Otherwise they close when the client is collected."""
        if not self._lender:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _run(self, plan: Plan[T]) -> T:
        answer: Any = None
        while True:
            try:
                step = plan.send(answer)
            except StopIteration as end:
                result: T = end.value
                return result
            if callable(step):
                try:
                    answer = step()
                except Exception as error:  # noqa: BLE001 - the plan raises it
                    answer = error
                continue
            if not isinstance(step, httpx.Request):
                time.sleep(step)
                continue
            try:
                answer = self._http.send(step, stream=True)
                if not (is_event_stream(answer) or is_download(answer)):
                    with closing(answer):
                        answer.read()
            except httpx.RequestError as error:
                answer = error
