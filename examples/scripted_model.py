"""A local stand-in for a model, so that an agent loop runs with no API key and no network.

It speaks OpenAI Chat, OpenAI Responses and Anthropic Messages, without streaming. It answers 400 to tool
definitions or results that the provider would refuse. It makes the scripted calls, then says the results:

    python examples/scripted_model.py --port 9100 --call ticket__create '{"title": "Printer on fire"}'
    export OPENAI_BASE_URL=http://127.0.0.1:9100/v1 ANTHROPIC_BASE_URL=http://127.0.0.1:9100

From Python, with this folder on the path, each argument is one turn's calls:

    with scripted_model([("ticket__create", {"title": "Printer on fire"})]) as model:
        ...  # Give `model.env` to the agent. `model.requests` holds what it sent.
"""

import argparse
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from provider_rules import problems


class Invalid(Exception):
    """A request that the provider would refuse."""


class Chat:
    provider = "openai"

    def history(self, request):
        """The ids of the calls so far, and their results by id."""
        messages = request["messages"]
        asked = [call["id"] for message in messages for call in message.get("tool_calls") or ()]
        return asked, {m["tool_call_id"]: m["content"] for m in messages if m["role"] == "tool"}

    def answer(self, calls, text):
        message = {"role": "assistant", "content": text}
        if calls:
            message["tool_calls"] = [
                {"id": id, "type": "function", "function": {"name": name, "arguments": _as_text(arguments)}}
                for id, name, arguments in calls
            ]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return {"object": "chat.completion", "created": 0, "choices": [choice]}


class Responses:
    provider = "openai-responses"

    def history(self, request):
        items = [] if isinstance(request["input"], str) else request["input"]
        asked = [item["call_id"] for item in items if item.get("type") == "function_call"]
        return asked, {i["call_id"]: i["output"] for i in items if i.get("type") == "function_call_output"}

    def answer(self, calls, text):
        output = [
            {"type": "function_call", "call_id": id, "name": name, "arguments": _as_text(arguments)}
            for id, name, arguments in calls
        ]
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        return {
            "object": "response",
            "created_at": 0,
            "status": "completed",
            "output": output or [message | {"content": content}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }


class Messages:
    provider = "anthropic"

    def history(self, request):
        asked, results, owed = [], {}, []
        for message in request["messages"]:
            blocks = [] if isinstance(message["content"], str) else message["content"]
            first = {block.get("tool_use_id"): block.get("content") for block in blocks[: len(owed)]}
            if owed and (message["role"] != "user" or set(first) != set(owed)):
                raise Invalid("tool_result blocks must come first in the next user message")
            results |= first
            owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
            asked += owed
        return asked, results

    def answer(self, calls, text):
        content = [{"type": "tool_use", "id": id, "name": name, "input": input} for id, name, input in calls]
        return {
            "type": "message",
            "role": "assistant",
            "content": content or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }


APIS = {"/v1/chat/completions": Chat(), "/v1/responses": Responses(), "/v1/messages": Messages()}


def respond(api, request, turns):
    """The turn is read from the conversation, so one server plays its script to any number of agents."""
    if found := problems(api.provider, request.get("tools") or []):
        raise Invalid("; ".join(found))
    asked, results = api.history(request)
    if set(asked) != set(results):
        raise Invalid("each tool call needs its result, and each result its call")
    if not all(isinstance(result, str | list) for result in results.values()):
        raise Invalid("a tool's result must be a string or a list of parts")
    turn = len({id.split("_")[1] for id in asked})
    if turn < len(turns):
        if not request.get("tools"):
            raise Invalid("the script calls a tool, but none was offered")
        answer = api.answer([(f"call_{turn}_{n}", *call) for n, call in enumerate(turns[turn])], None)
    else:
        answer = api.answer([], "\n".join(["The tools said:", *(_as_text(results[id]) for id in asked)]))
    return {"id": f"scripted_{turn}", "model": request["model"], **answer}


def _as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            request = json.loads(body)
            self.server.requests.append(request)
            status, answer = 200, respond(APIS[self.path.partition("?")[0]], request, self.server.turns)
        except (Invalid, LookupError, ValueError, TypeError) as error:
            detail = {"type": "invalid_request_error", "message": f"{type(error).__name__}: {error}"}
            status, answer = 400, {"type": "error", "error": detail}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *args):
        pass


@contextmanager
def scripted_model(*turns, port=0):
    """A turn is a list of `(tool name, arguments)`. Arguments given as a string are sent as they are."""
    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as model:
        model.turns, model.requests = turns, []
        model.url = f"http://127.0.0.1:{model.server_port}"
        model.env = {
            "OPENAI_BASE_URL": f"{model.url}/v1",
            "OPENAI_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": "unused",
        }
        threading.Thread(target=model.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=9100)
    parser.add_argument("--call", nargs=2, action="append", required=True, metavar=("TOOL", "JSON"))
    options = parser.parse_args()
    try:
        script = [(name, json.loads(arguments)) for name, arguments in options.call]
    except ValueError as error:
        parser.error(f"--call takes a tool's name and its arguments as JSON: {error}")
    with scripted_model(script, port=options.port) as running, suppress(KeyboardInterrupt):
        print("export", *(f"{name}={value}" for name, value in running.env.items()), flush=True)
        threading.Event().wait()
