"""The manifest of a Python connector. It is made from a class, never written by hand."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from agent_reach.connectors.manifest import ActionSpec, Effect, Manifest
from agent_reach.protocol.effects import effect_of_tags


class PythonAction(ActionSpec):
    def implied_effect(self) -> Effect:
        return effect_of_tags(self.capability_tags)


class PythonManifest(Manifest):
    kind: Literal["python"]
    source: str
    filename: str
    class_name: str
    actions: Sequence[PythonAction] = Field(min_length=1, max_length=1)
