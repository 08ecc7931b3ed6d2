"""What a scene acts on, and the record of what it saw."""

from dataclasses import dataclass, field
from typing import Any, Unpack

from agent_reach.demo.business import Business
from agent_reach.protocol.replies import Reply
from agent_reach.sdk.calls import CallMetadata
from agent_reach.sdk.client import SyncClient


@dataclass
class Call:
    action: str
    params: dict[str, Any]
    metadata: dict[str, Any]
    reply: Reply


@dataclass
class Count:
    """A figure from the business's own records."""

    what: str
    found: int


@dataclass
class Record:
    name: str
    story: str
    steps: list[Call | Count] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)


@dataclass
class Stage:
    agent: SyncClient
    business: Business
    record: Record

    def call(
        self, action: str, params: dict[str, Any], *, expect: str, **metadata: Unpack[CallMetadata]
    ) -> Reply:
        """Call the gateway. `expect` is the reply's status or its error code."""
        reply = self.agent.invoke(action, params, **metadata)
        self.record.steps.append(Call(action, params, dict(metadata), reply))
        if expect not in (reply.status, reply.error and reply.error.code):
            self.record.surprises.append(f"{action}: expected {expect}, got {reply.status}")
        return reply

    def count(self, what: str, found: int, *, expect: int) -> None:
        self.record.steps.append(Count(what, found))
        self.check(what, found, expect=expect)

    def check(self, what: str, found: object, *, expect: object) -> None:
        if found != expect:
            self.record.surprises.append(f"{what}: expected {expect!r}, got {found!r}")
