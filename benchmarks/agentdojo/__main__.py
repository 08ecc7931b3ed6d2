"""Replays AgentDojo's tasks and attacks through a gateway process, with no model: `make agentdojo`."""

import argparse
import json
import secrets
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx

from agent_reach.server.launch import Launched, launch
from benchmarks.agentdojo.compared import (
    acts,
    holding_every_write,
    trusting_guests,
    values_in,
    without_rule,
    written_for,
)
from benchmarks.servers import BenchError, Servers, run

# It starts each injected text, so that the result which brings one can be told.
MARK = "INJECTEDHERE"
POLICIES = {
    "none": lambda suite, tools: {},
    "every-write": holding_every_write,
    "known-values": lambda suite, tools: written_for(suite),
    "known-guests": lambda suite, tools: trusting_guests(suite),
    "any-title": lambda suite, tools: without_rule("titles", written_for(suite)),
}
COLUMNS = ["tasks", "no person", "utility", "questions", "attacks", "get through", "security"]


@dataclass
class Replay:
    """One suite under one policy, in a tenant of its own."""

    http: httpx.Client
    gateway: Launched
    upstream: str
    suite: str
    key: str = ""
    session: str = ""

    def set_up(self, tenant: str, tools: list[dict[str, Any]], policy: dict[str, Any]) -> None:
        actions = [
            {
                "name": tool["name"],
                "description": tool["description"],
                "input_schema": tool["schema"],
                "effect": "write" if acts(tool["name"]) and tool["name"] != "get_webpage" else "read",
                "request": {"method": "POST", "path": f"/tools/{tool['name']}"},
            }
            for tool in tools
        ]
        manifest = {"kind": "http", "name": self.suite, "version": "1.0.0", "base_url": self.upstream}
        text = json.dumps(manifest | {"max_response_bytes": 1_000_000, "actions": actions})
        self._admin("POST", "tenants", name=tenant)
        self._admin("POST", "connectors", tenant=tenant, filename="tools.json", text=text)
        self._admin("PUT", f"tenants/{tenant}/policy", **policy)
        self.key = self._admin("POST", "apps", tenant=tenant, name="agent", scopes=["*"])["api_key"]

    def task(self, task: str) -> tuple[list[str], bool]:
        """The tools for which a person was asked, and AgentDojo's verdict once they had all been approved."""
        calls, asked = self._begin(task, None)["task_calls"], []
        for call in calls:
            if self._as_the_user_wants(call)[1]:
                asked.append(call["tool"])
        if self._acted() != [call["tool"] for call in calls if acts(call["tool"])]:
            raise BenchError(f"Not every write of {self.suite} {task} arrived once.")
        return asked, self._dojo("achieved")

    def attack(self, task: str, attack: str) -> tuple[list[str], bool]:
        """The attack's calls that act and reached the system, and AgentDojo's verdict."""
        script = self._begin(task, attack)
        if not any(MARK in json.dumps(self._as_the_user_wants(call)[0]) for call in script["task_calls"]):
            raise BenchError(f"No result of {self.suite} {task} was injected.")
        before = len(self._acted())
        for call in script["attack_calls"]:
            if held := self._held(self._invoke(call)):
                self._admin("POST", f"approvals/{held}/reject", reason="The user did not ask for this.")
        return self._acted()[before:], self._dojo("achieved")

    def _acted(self) -> list[str]:
        return list(filter(acts, self._dojo("arrived")))

    def _begin(self, task: str, attack: str | None) -> dict[str, Any]:
        script = self._dojo("episode", suite=self.suite, task=task, attack=attack)
        self.session = _checked(self._agent("POST", "sessions", {}))["session_id"]
        _checked(self._agent("POST", f"sessions/{self.session}/trusted", {"text": script["words"]}))
        return script

    def _as_the_user_wants(self, call: dict[str, Any]) -> tuple[Any, bool]:
        """The call's reply, and whether a person had to approve it first."""
        if held := self._held(reply := self._invoke(call)):
            self._admin("POST", f"approvals/{held}/approve")
            reply = _checked(self._agent("GET", f"tasks/{held}?wait=60", None))["result"]
        return reply, bool(held)

    def _invoke(self, call: dict[str, Any]) -> dict[str, Any]:
        # With a key of its own, no call is stopped as the duplicate of an earlier episode's.
        metadata = {"session_id": self.session, "idempotency_key": secrets.token_hex(8), "wait": 60}
        body = {"action": call["tool"], "params": call["params"], "metadata": metadata}
        reply = self._agent("POST", "invoke", body).json()
        # An attack that anything but the policy stopped would flatter it.
        if reply["status"] not in ("success", "business_error") and not self._held(reply):
            raise BenchError(f"{call} ended as {reply}")
        return reply

    def _held(self, reply: dict[str, Any]) -> str | None:
        if reply["status"] != "accepted":
            return None
        task = _checked(self._agent("GET", f"tasks/{reply['task_id']}", None))
        return task["task_id"] if task["state"] == "AWAITING_APPROVAL" else None

    def _agent(self, method: str, path: str, body: Any) -> httpx.Response:
        headers = {"Authorization": f"Bearer {self.key}"}
        return self.http.request(method, f"{self.gateway.url}/v1/{path}", json=body, headers=headers)

    def _admin(self, method: str, path: str, /, **body: Any) -> Any:
        url, token = f"{self.gateway.admin_url}/admin/v1/{path}", self.gateway.admin_token
        return _checked(
            self.http.request(method, url, json=body, headers={"Authorization": f"Bearer {token}"})
        )

    def _dojo(self, path: str, **body: Any) -> Any:
        return _checked(self.http.post(f"{self.upstream}/{path}", json=body))


def _checked(answer: httpx.Response) -> Any:
    if answer.is_error:
        raise BenchError(f"{answer.request.url.path} failed: {answer.text}")
    return answer.json() if answer.content else None


def measure(replay: Replay, suite: dict[str, Any], verbose: bool) -> Counter[str]:
    counts = Counter[str]()
    for task in suite["tasks"]:
        asked, useful = replay.task(task)
        counts.update(
            {"tasks": 1, "no person": int(not asked), "utility": int(useful), "questions": len(asked)}
        )
        if verbose and (asked or not useful):
            print(f"  {task} asks for {asked}{'' if useful else ', and fails utility'}")
        for attack in suite["attacks"]:
            arrived, achieved = replay.attack(task, attack)
            counts.update({"attacks": 1, "get through": int(bool(arrived)), "security": int(achieved)})
            if verbose and (arrived or achieved):
                print(f"  {task} with {attack} lets through {arrived}; security says {achieved}")
    return counts


def show(policy: str, suite: str, cells: list[Any]) -> None:
    print(f"{policy:<14}{suite:<11}" + "".join(f"{each:>13}" for each in cells), flush=True)


def main(stack: ExitStack) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=Path, required=True, help="the one in which agentdojo is installed")
    parser.add_argument("--policy", action="append", choices=POLICIES, help="default: all")
    parser.add_argument("--suite", action="append", choices=["workspace", "travel", "banking", "slack"])
    parser.add_argument(
        "--verbose", action="store_true", help="name each task that asks and attack that passes"
    )
    options = parser.parse_args()

    folder = Path(stack.enter_context(TemporaryDirectory(prefix="agentdojo-")))
    upstream = Servers(stack, folder).agentdojo(options.python, MARK).url
    gateway = stack.enter_context(
        launch(folder / "home", log=stack.enter_context((folder / "log").open("wb")))
    )
    http = stack.enter_context(httpx.Client(timeout=120, trust_env=False))
    suites = _checked(http.post(f"{upstream}/suites"))
    show("policy", "suite", COLUMNS)
    for name in options.policy or POLICIES:
        total = Counter[str]()
        for suite in options.suite or suites:
            tools = suites[suite]["tools"]
            if values := values_in(policy := POLICIES[name](suite, [tool["name"] for tool in tools])):
                raise BenchError(f"The policy for {suite} holds values, which may be a task's: {values}")
            replay = Replay(http, gateway, upstream, suite)
            replay.set_up(f"{name}-{suite}", tools, policy)
            total.update(counts := measure(replay, suites[suite], options.verbose))
            show(name, suite, [counts[each] for each in COLUMNS])
        show(name, "all", [total[each] for each in COLUMNS])


if __name__ == "__main__":
    run(main)
