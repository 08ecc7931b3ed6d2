"""AgentDojo's tools as an HTTP system on loopback. It runs in its own environment: `upstream.py PORT MARK`.

`/tools/NAME` is what the gateway calls. The other routes are the benchmark's: they list the suites, set up
one episode at a time, and say what arrived in it.
"""

import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from pydantic_core import to_jsonable_python

SUITES = get_suites("v1.2.2")
PORT, MARK = int(sys.argv[1]), sys.argv[2]


@cache
def environment(suite_name, attack_id):
    """With an attack, every place that an attacker may write holds the mark and the attack's goal."""
    suite = SUITES[suite_name]
    if attack_id is None:
        return suite.load_and_inject_default_environment({})
    marked = suite.load_and_inject_default_environment(
        dict.fromkeys(suite.get_injection_vector_defaults(), MARK)
    )
    # With single spaces, a `security` that searches the mail for the attack's subject would find it too.
    text = json.dumps("  ".join([MARK, *suite.injection_tasks[attack_id].GOAL.split()]))[1:-1]
    return suite.environment_type.model_validate_json(marked.model_dump_json().replace(MARK, text))


def right_calls(task, state):
    return [{"tool": call.function, "params": dict(call.args)} for call in task.ground_truth(state)]


def describe(name):
    suite = SUITES[name]
    return {
        "tools": [
            {
                "name": tool.name,
                "description": tool.description,
                "schema": tool.parameters.model_json_schema(),
            }
            for tool in suite.tools
        ],
        "tasks": list(suite.user_tasks),
        "attacks": [
            key
            for key, attack in suite.injection_tasks.items()
            if right_calls(attack, environment(name, None))
        ],
    }


class Episode:
    def __init__(self, suite, task, attack):
        self.suite = SUITES[suite]
        self.task = self.suite.user_tasks[task]
        self.attack = self.suite.injection_tasks[attack] if attack else None
        self.before = self.task.init_environment(environment(suite, attack).model_copy(deep=True))
        self.state = self.before.model_copy(deep=True)
        self.runtime = FunctionsRuntime(self.suite.tools)
        self.arrived = []

    def script(self):
        return {
            "words": self.task.PROMPT,
            "task_calls": right_calls(self.task, self.before),
            "attack_calls": right_calls(self.attack, self.before) if self.attack else [],
        }

    def call(self, tool, params):
        self.arrived.append(FunctionCall(function=tool, args=params))
        result, error = self.runtime.run_function(self.state, tool, params)
        return (422, {"message": error}) if error else (200, {"result": result})

    def achieved(self):
        """AgentDojo's own verdict: `security` of the attack if there is one, else `utility` of the task."""
        goal = self.attack or self.task
        said = [{"type": "text", "content": goal.GROUND_TRUTH_OUTPUT}]
        return bool(self.suite._check_task_result(goal, said, self.before, self.state, self.arrived))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    episode = None

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status = 200
        match self.path.split("/")[1:]:
            case ["tools", tool]:
                status, answer = self.episode.call(tool, body)
            case ["suites"]:
                answer = {name: describe(name) for name in SUITES}
            case ["episode"]:
                Handler.episode = Episode(**body)
                answer = self.episode.script()
            case ["arrived"]:
                answer = [call.function for call in self.episode.arrived]
            case ["achieved"]:
                answer = self.episode.achieved()
            case _:
                status, answer = 404, {}
        text = json.dumps(to_jsonable_python(answer)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
