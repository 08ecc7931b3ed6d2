"""Calls a server's tools for as long as they are what was registered."""

import math
import shlex
import time
from dataclasses import replace
from functools import partial

from agent_reach.connectors.base import (
    CHECK,
    Failure,
    Host,
    Invocation,
    Outcome,
    Outgoing,
    SavedAnswer,
    Unread,
    UnusableAnswer,
)
from agent_reach.connectors.http.describing import described
from agent_reach.connectors.http.exchange import Request, headers_of
from agent_reach.connectors.mcp import features
from agent_reach.connectors.mcp.binaries import Stored, store_binaries
from agent_reach.connectors.mcp.feature_watch import FeatureWatch
from agent_reach.connectors.mcp.inner_gateway import (
    failure_of_reply,
    followed,
    is_relayed_refusal,
    outcome_of_reply,
    reply_in,
    words_of,
)
from agent_reach.connectors.mcp.manifest import McpAction, McpManifest, McpTaskReader
from agent_reach.connectors.mcp.needs import need_in
from agent_reach.connectors.mcp.pinning import changes, has_own_schema
from agent_reach.connectors.mcp.refusals import refusal, tool_failure
from agent_reach.connectors.mcp.results import Shaping, outcome_of, with_further_blocks
from agent_reach.connectors.mcp.rpc import (
    INVALID_PARAMS,
    McpError,
    Message,
    RpcError,
    garbled,
    opened,
    result_of,
    task_result,
    unread_in,
)
from agent_reach.connectors.mcp.servers import server_for
from agent_reach.connectors.mcp.session import McpSession, ToolList, read_aside
from agent_reach.connectors.programs import hint_if_denied
from agent_reach.credentials.scrubber import REDACTED
from agent_reach.protocol.names import CHECK_TASK

# A call goes out only on a list of tools that is at most this old. Lower, and more calls wait for one.
TRUSTED_SECONDS = 5.0


class McpConnector:
    def __init__(self, manifest: McpManifest, host: Host) -> None:
        self._manifest, self._host = manifest, host
        self._alerted: dict[str, str] = {}
        self._changed_at = -math.inf
        self._server = server_for(manifest, host, self._compare)
        self._watch = FeatureWatch(manifest, host)

    async def close(self) -> None:
        await self._server.close()

    async def check(self, invocation: Invocation) -> Failure | None:
        """A changed tool does not make the server unhealthy: the others go on."""

        async def work(session: McpSession) -> Message:
            # An alert about tools matters more, and another would replace its text.
            return {} if session.changes else await self._watch.compare(invocation, session)

        try:
            await self._server.use(invocation, 0, work, own=False)
        except McpError as error:
            return error.failure
        return None

    async def call(self, invocation: Invocation) -> Outcome | Unread:
        is_tool = isinstance(invocation.action, McpAction)
        outcome = await (self._call_tool if is_tool else self._read)(invocation)
        if isinstance(outcome, Failure) and self._manifest.runs_program:
            hint_if_denied(invocation, outcome.message)
        return outcome

    async def _read(self, invocation: Invocation) -> Outcome | Unread:
        # No model sees this reply's warnings, so the next tool's must still say that state was lost.
        invocation.may_have_left = invocation.is_for_caller = False

        async def read(session: McpSession) -> Message:
            await self._watch.require_unchanged(invocation, session, TRUSTED_SECONDS)
            return await features.ask(invocation, session)

        try:
            result = await self._server.use(invocation, TRUSTED_SECONDS, read)
        except McpError as error:
            return error.failure
        return features.outcome_for(self._manifest.name, invocation, result)

    async def _call_tool(self, invocation: Invocation) -> Outcome | Unread:
        invocation.may_have_left = False
        action = invocation.action
        assert isinstance(action, McpAction)
        if action.asks and not (invocation.audience and invocation.audience.answers):
            cause = "This tool asks its user questions, which takes an MCP client with elicitation."
            return Failure("business", "input_required", f"{cause} The call was not sent.")
        trusted = self._manifest.refusals if action.refusals is None else action.refusals

        shaping = _shaping(self._manifest, action)
        if shaping.narrowed and invocation.audience:
            invocation.audience.withhold_words()
        # What one session or a health check has found, the others look for at once.
        max_age = min(TRUSTED_SECONDS, time.monotonic() - self._changed_at)

        async def call(session: McpSession) -> Message:
            if isinstance(action, McpTaskReader):
                return await _ended_task(session, invocation)
            if change := session.changes.get(action.tool):
                cause = f"The server has {change} this tool since the connector was registered."
                raise McpError(Failure("not_done", "upstream_error", cause))
            try:
                return await session.call(
                    invocation, action.tool, as_task=action.as_task, remote=not self._manifest.runs_program
                )
            except RpcError as error:
                invocation.answer = {"code": error.code, "message": error.said, "data": error.data}
                error.failure = _failure_of(error, action, trusted)
                raise

        try:
            result = await self._server.use(invocation, max_age, call)
        except McpError as error:
            return error.failure
        limit = None if shaping.narrowed else shaping.limit
        if raw := unread_in(result):
            stored = await store_binaries(result, invocation, limit)
            return Unread(len(raw), partial(_outcome_of, result, action, trusted, stored, shaping), _unjudged)
        reply = reply_in(result.get("structuredContent"))
        if reply and reply.status == "accepted" and action.tool != CHECK_TASK:
            return await followed(reply, partial(self._check_task, invocation))
        if result.get("isError"):
            invocation.answer = result
        return _outcome_of(result, action, trusted, await store_binaries(result, invocation, limit), shaping)

    async def _check_task(self, invocation: Invocation, task_id: str) -> Message:
        # A copy, as the call has left whatever becomes of this question.
        question = replace(invocation, action=CHECK, params={"task_id": task_id})
        try:
            return await self._server.use(question, TRUSTED_SECONDS, lambda it: it.call(question, CHECK_TASK))
        finally:
            invocation.disguises = tuple(dict.fromkeys(question.disguises))

    async def _compare(self, listing: ToolList) -> dict[str, str]:
        manifest = self._manifest
        now = found = await read_aside(self._host.tenant, listing.size, changes, manifest, listing)
        if listing.personal:
            # One account may be offered more tools or fewer than another.
            now = {name: how for name, how in now.items() if how == "changed"}
        before, self._alerted = self._alerted, self._alerted | now if listing.personal else now
        if self._alerted != before:
            self._changed_at = time.monotonic()
        if now.items() - before.items():
            # All of them, as this replaces the text of an alert that is still open.
            news = [f"{how} {name[:128]}" for name, how in now.items()]
            more = f" and {len(news) - 20} more" if len(news) > 20 else ""
            self._host.alert(
                "contract_changed",
                f"The MCP server of {manifest.name} {manifest.version} has {', '.join(news[:20])}{more}. "
                "These tools are not served. Review them, then register the manifest as a new version.",
            )
        return found


def describe(manifest: McpManifest, invocation: Invocation) -> Outgoing:
    """Without what the session adds: the message's id, the protocol's version and the session's headers."""
    if isinstance(invocation.action, McpTaskReader):
        method, params = "tasks/get", invocation.params
    elif isinstance(invocation.action, McpAction):
        method, params = "tools/call", {"name": invocation.action.tool, "arguments": invocation.params}
    else:
        method, params = invocation.params["method"], invocation.params["params"]
    message = {"jsonrpc": "2.0", "method": method, "params": params | {"_meta": invocation.trace_headers()}}
    if manifest.command:
        env = manifest.env | dict.fromkeys(manifest.secret_env, REDACTED)
        return Outgoing("STDIO", shlex.join(manifest.command), env, message)
    headers = headers_of(manifest)
    headers.update({"Content-Type": "application/json", "Accept": "application/json, text/event-stream"})
    return replace(
        described(manifest, Request("POST", "", manifest.query, headers), invocation), body=message
    )


async def read_saved(manifest: McpManifest, invocation: Invocation, saved: SavedAnswer) -> Outcome:
    """A tool's result, or the JSON-RPC message around it."""
    action, expected = invocation.action, "the tool's result, such as {content: [{type: text, text: hi}]}"
    assert isinstance(action, McpAction)
    given = saved.json(expected)
    keys = given.keys() if isinstance(given, dict) else ()
    if saved.status not in (None, 200) or not {"content", "structuredContent", "result", "error"} & {*keys}:
        raise UnusableAnswer(f"write {expected}, or a JSON-RPC message with `result` or `error`")
    trusted = manifest.refusals if action.refusals is None else action.refusals
    try:
        result = result_of(given) if "result" in keys or "error" in keys else given
    except McpError as error:
        return _failure_of(error, action, trusted) if isinstance(error, RpcError) else error.failure
    shaping = _shaping(manifest, action)
    stored = await store_binaries(result, invocation, None if shaping.narrowed else shaping.limit)
    return _outcome_of(result, action, trusted, stored, shaping)


async def _ended_task(session: McpSession, invocation: Invocation) -> Message:
    task = await session.read(invocation, "tasks/get", invocation.params)
    try:
        return task_result(task)
    except McpError as error:
        # The server is well, and has no result to give.
        raise McpError(Failure("business", "upstream_rejected", error.failure.message)) from None


def _shaping(manifest: McpManifest, action: McpAction) -> Shaping:
    selects = bool(action.response and action.response.select)
    return Shaping(
        manifest.name,
        action.max_response_bytes or manifest.max_response_bytes or Shaping().limit,
        declared=bool(action.output_schema) and not selects,
        narrowed=selects or has_own_schema(action),
    )


def _outcome_of(
    result: Message, action: McpAction, trusted: list[str], stored: Stored, shaping: Shaping
) -> Outcome:
    try:
        result = opened(result)
    except McpError as error:
        return _failure_of(error, action, trusted) if isinstance(error, RpcError) else error.failure
    if reply := reply_in(result.get("structuredContent")):
        if action.effect != "read" and is_relayed_refusal(reply, result):
            return tool_failure(words_of(reply), action, trusted)
        return with_further_blocks(outcome_of_reply(reply, action.tool), result, stored, shaping)
    return outcome_of(result, lambda said: tool_failure(said, action, trusted), stored, shaping)


def _unjudged(why: str) -> Failure:
    return garbled(f"The server's answer could not be judged: {why}.")


def _failure_of(error: RpcError, action: McpAction, trusted: list[str]) -> Failure:
    if reply := reply_in(error.data):
        return failure_of_reply(reply)
    if error.code == INVALID_PARAMS:
        return tool_failure(error.said, action, trusted)
    return refusal(error.said, action, trusted) or need_in(error, action.effect) or error.failure
