"""A registered connector version and its actions, with every default resolved."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypedDict

from sqlalchemy import RowMapping

from agent_reach.connectors.kinds import kind_named
from agent_reach.manifest.models import ActionSpec, Approval, Manifest
from agent_reach.protocol.file_paths import FilePath
from agent_reach.protocol.names import tool_name
from agent_reach.schema.files import base64_fields
from agent_reach.schema.marks import Marks, exempt_names, has_marks
from agent_reach.schema.params import ParamRules
from agent_reach.schema.results import ResultRules

READ_TIMEOUT = 30.0
# What a save of `connector dev` has for a number. Its row has this, a dash and its id.
DRAFT = "draft"


class ActionView(TypedDict):
    name: str
    effect: str
    required_scopes: list[str]


class VersionView(TypedDict):
    tenant: str
    name: str
    version: str
    kind: str
    actions: list[ActionView]


@dataclass(frozen=True, slots=True)
class Defaults:
    # None: 30 for a read. A write gets its `async_timeout`, since cutting it short only makes it unknown.
    timeout: float | None = None
    retries: int = 1
    max_response_bytes: int = 32 * 1024
    duplicate_window: float = 60.0
    async_timeout: float = 600.0


class Version:
    """Never changes, so a call that holds one finishes on it whatever is registered meanwhile."""

    def __init__(
        self,
        version_id: str,
        tenant: str,
        manifest: Manifest,
        defaults: Defaults,
        author: str,
        *,
        is_draft: bool = False,
    ) -> None:
        self.id = version_id
        # Its owner. A call belongs to its caller's tenant, which differs where a connector is shared.
        self.tenant = tenant
        self.author = author
        # Of its connector's first version, if its programs keep data. Drafts keep theirs apart.
        self.first_id = DRAFT
        self.manifest = manifest
        # Why this process cannot run it.
        self.problem: str | None = None
        self.name = manifest.name
        self.number = DRAFT if is_draft else manifest.version
        self.actions = {spec.name: Action(spec, self, defaults) for spec in manifest.actions}
        self.offered = [action for action in self.actions.values() if not action.spec.internal]
        self.by_any_name = {name: each for each in self.offered for name in (each.name, each.tool_name)}
        self.features = {spec.name: Action(spec, self, defaults) for spec in manifest.feature_specs}
        self.actions |= self.features

    @classmethod
    def of(cls, row: RowMapping, defaults: Defaults) -> Self:
        manifest = kind_named(row["manifest"]["kind"]).manifest.model_validate(row["manifest"])
        return cls(row["id"], row["tenant"], manifest, defaults, row["author"], is_draft=_is_draft(row))

    @classmethod
    def without_kind(cls, row: RowMapping, defaults: Defaults, problem: str) -> Self:
        """The keys that all kinds share, of a version that cannot be loaded. Its tasks can then still end."""
        common = set(ActionSpec.model_fields) - {"cache_ttl"}
        document = {key: value for key, value in row["manifest"].items() if key in Manifest.model_fields}
        document["actions"] = [
            {key: value for key, value in action.items() if key in common}
            | (
                {"effect": "idempotent"}
                if (action.get("reconcile") or {}).get("on_mismatch") == "retry"
                else {}
            )
            for action in document["actions"]
        ]
        document.pop("health_check", None)
        manifest = Manifest.model_validate(document)
        version = cls(row["id"], row["tenant"], manifest, defaults, row["author"], is_draft=_is_draft(row))
        version.problem = problem
        return version

    def describe(self) -> VersionView:
        return {
            "tenant": self.tenant,
            "name": self.name,
            "version": self.number,
            "kind": self.manifest.kind,
            "actions": [
                {"name": action.name, "effect": action.effect, "required_scopes": list(action.scopes)}
                for action in self.offered
            ],
        }


def _is_draft(row: RowMapping) -> bool:
    return bool(row["version"].startswith(DRAFT))


class Action:
    def __init__(self, spec: ActionSpec, version: Version, defaults: Defaults) -> None:
        def setting(name: str, default: Any) -> Any:
            chosen = (getattr(level, name) for level in (spec, version.manifest))
            return next((value for value in chosen if value is not None), default)

        self.spec = spec
        self.version = version
        self.name = spec.name
        self.tool_name = tool_name(spec.name)
        self.effect = spec.effect or spec.implied_effect()
        self.scopes = tuple(spec.required_scopes or [spec.name])
        self.approval = Approval() if spec.approval is True else spec.approval or None
        self.calls = spec.calls
        self.async_timeout: float = setting("async_timeout", defaults.async_timeout)
        usual = READ_TIMEOUT if self.effect == "read" else self.async_timeout
        self.timeout: float = setting("timeout", defaults.timeout or usual)
        # Nobody chose its time, so it goes on while a file is moving.
        self.waits_for_files = not (setting("timeout", defaults.timeout) or setting("attempt_timeout", None))
        self.attempt_timeout: float | None = setting("attempt_timeout", None)
        self.retries: int = retry.max if (retry := setting("retry", None)) else defaults.retries
        self.max_response_bytes: int = setting("max_response_bytes", defaults.max_response_bytes)
        self.duplicate_window: float = setting("duplicate_window", defaults.duplicate_window)

    def __getstate__(self) -> dict[str, Any]:
        """It goes to another process without its version, which holds every other action."""
        return {name: value for name, value in vars(self).items() if name != "version"}

    # Compiled on first use, so that a large catalog costs little time at start and little memory.
    @cached_property
    def params(self) -> ParamRules:
        spec = self.spec
        files = spec.file_params or (None if spec.takes_files else ())
        return ParamRules(spec.input_schema, spec.aliases, spec.bind, spec.default_use, files)

    @cached_property
    def job_reader(self) -> "Action | None":
        spec = self.spec.job_reader
        return (
            Action(spec, self.version, Defaults(max_response_bytes=self.max_response_bytes)) if spec else None
        )

    @cached_property
    def base64_only(self) -> list[FilePath]:
        """The params in which a reference would be sent as it is, and taken for base64."""
        spec = self.spec
        if spec.takes_files and not (spec.file_params or spec.decodes_base64):
            return []
        return [path for path in base64_fields(spec.input_schema) if path not in spec.file_params]

    @cached_property
    def results(self) -> ResultRules:
        return ResultRules(self.spec.result_schema)

    @cached_property
    def input_marks(self) -> Marks | None:
        schema = self.spec.input_schema
        if not has_marks(schema):
            return None
        aliases, stand_ins = self.spec.aliases, self.params.stand_ins
        return Marks(
            schema, aliases | {name: [key, *aliases.get(name, ())] for name, key in stand_ins.items()}
        )

    @cached_property
    def output_marks(self) -> Marks | None:
        schema = self.spec.output_schema
        return Marks(schema, {}) if schema and has_marks(schema) else None

    @cached_property
    def not_secrets(self) -> frozenset[str]:
        return exempt_names(self.spec.input_schema, self.spec.output_schema)

    @cached_property
    def sensitive(self) -> bool:
        return bool(self.input_marks or self.output_marks)
