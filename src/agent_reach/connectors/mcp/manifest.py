"""What an `mcp` manifest says, as it is written and once its contracts are pinned."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator
from yarl import URL

from agent_reach.connectors.http.request import HeaderName
from agent_reach.connectors.http.service import HttpService, usable_url
from agent_reach.connectors.programs import AbsolutePath, ProgramManifest
from agent_reach.manifest.models import ActionSpec, Example, HealthCheck, Manifest, Name, Part
from agent_reach.net.policy import Endpoint

_Argument = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
_Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
_Address = Annotated[str, AfterValidator(partial(usable_url, query=True))]
Hint = Literal["readOnlyHint", "idempotentHint"]
# In `env` or an argument, `$(REACH_DATA)` stands for the caller's own lasting folder.
DATA_VARIABLE = "REACH_DATA"
_TASK_ID = {"type": "object", "properties": {"taskId": {"type": "string"}}}
_ABOUT_RESULTS = (
    *("name", "description", "tool", "pin"),
    *("output_schema", "own_schema", "response", "max_response_bytes"),
)


class Override(ActionSpec):
    """The keys of an action. What is left out comes from the server."""

    name: str = ""
    description: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)] = ""
    input_schema: dict[str, Any] = {}
    refusals: list[str] | None = None
    title: str | None = None


class McpAction(ActionSpec):
    refusal_details = {"status": None, "task_id": "string", "data": None}

    tool: str
    # A digest of the tool as the server described it at registration.
    pin: str
    # The path of the param that each `Mcp-Param-*` header repeats.
    mirrored: dict[HeaderName, list[str]] = {}
    # In place of the connector's.
    refusals: list[str] | None = None
    # The annotation on which its `effect` or `duplicate_window` rests.
    hint: Hint | None = None
    # What MCP clients are shown. Nothing in the gateway goes by them. None: it was registered without them.
    title: str | None = None
    annotations: dict[str, bool | str] | None = None
    # Whether `output_schema` is an operator's, who may have written it to hide something. None: not recorded.
    own_schema: bool | None = None
    # A server of 2025-11-25 runs it only as a task.
    as_task: bool = False
    # Its server offers it only to a client that can answer questions.
    asks: bool = False

    @property
    def needs_answers(self) -> bool:
        return self.asks

    @property
    def job_reader(self) -> ActionSpec:
        kept = {key: getattr(self, key) for key in _ABOUT_RESULTS}
        return McpTaskReader.model_construct(effect="read", input_schema=_TASK_ID, **kept)

    @property
    def as_mcp_tool(self) -> dict[str, Any]:
        shown = {"title": self.title, "annotations": self.annotations}
        return {key: value for key, value in shown.items() if value is not None}

    @property
    def effect_is_hinted(self) -> bool:
        return self.hint is not None


class McpTaskReader(McpAction):
    """Asks for the result of the server's task that a call began, and reads it as that call would have."""

    @property
    def internal(self) -> bool:
        return True


class McpFeature(ActionSpec):
    """The server's resources, or one of its prompts. Its name is its scope."""

    gives_blobs = True

    effect: Literal["read"] = "read"
    input_schema: dict[str, Any] = {
        "type": "object",
        "properties": {"method": {}, "params": {}, "skip": {}, "own_uris": {}},
    }
    # Nothing is cut: what is too large is refused long before this.
    max_response_bytes: int | None = 16 * 1024 * 1024
    # As the server described them at registration. Templates are by their `uriTemplate`.
    prompt: dict[str, Any] | None = None
    templates: dict[str, dict[str, Any]] = {}
    # The patterns of the URIs that may be read, or embedded in the prompt. None: all.
    uris: list[str] | None = None
    completes: bool = False


class McpHealthCheck(HealthCheck):
    # Longer than for other kinds, as a check may have to start a program.
    interval: float = Field(60.0, ge=0.1, le=86400)
    timeout: float = Field(20.0, gt=0, le=300)


class Secret(Part):
    credential: Name
    scope: str | None = None


class PinningUser(Part):
    app: str
    # Their `sub` at the app's idp, or the id under which the app vouches for them.
    user: Annotated[str, StringConstraints(min_length=1, max_length=255)]


class McpManifest(HttpService, ProgramManifest):
    base_url: _Address | None = None  # type: ignore[assignment]
    # Registration finds it out.
    transport: Literal["streamable_http", "sse"] = "streamable_http"
    # Who shares a session or a program: one app and user, one of their sessions, or everybody.
    state: Literal["user", "session", "none"] = "user"
    # Too low, and a pause in a conversation loses its state.
    state_timeout: float = Field(3600.0, gt=0, le=7 * 86400)
    # That one app may have with a server over streamable HTTP.
    max_sessions: int = Field(1000, ge=1, le=1_000_000)
    command: Annotated[list[_Argument], Field(min_length=1)] | None = None
    env: dict[_Variable, _Argument] = {}
    secret_env: dict[_Variable, Secret] = {}
    cwd: AbsolutePath | None = None
    tools: Annotated[list[str], Field(min_length=1)] | None = None
    hidden_tools: list[str] = []
    overrides: dict[str, Override] = {}
    # All, none, or these patterns. By default all, unless the manifest keeps something from apps.
    resources: bool | Annotated[list[str], Field(min_length=1)] | None = None
    prompts: bool | Annotated[list[str], Field(min_length=1)] | None = None
    refusals: list[str] = []
    # Whose account lists the tools at registration, where each user has their own. It is not stored.
    pin_as: PinningUser | None = None
    # Unless they are written, registration fills in the server's.
    instructions: str | None = None
    # The server is told that it may ask questions. Some list other tools then, so this goes with the pins:
    # registration turns it on where it pins them, unless it is set.
    elicitation: bool = False
    health_check: McpHealthCheck | None = Field(default_factory=McpHealthCheck)  # type: ignore[assignment]
    # Registration fills in these two, in place of `tools` and `overrides`.
    actions: Sequence[McpAction] = []
    unused_tools: list[str] = []
    # And this, by `resources` and `prompts`.
    features: list[McpFeature] = []

    @model_validator(mode="before")
    @classmethod
    def _no_written_actions(cls, document: Any) -> Any:
        actions = document.get("actions") if isinstance(document, dict) else None
        if isinstance(actions, list) and (
            document.keys() & {"tools", "hidden_tools", "overrides"}
            or any(isinstance(action, dict) and "pin" not in action for action in actions)
        ):
            raise ValueError("the actions come from the server; remove `actions`, and use `overrides`")
        if isinstance(document, dict) and "features" in document and "unused_tools" not in document:
            raise ValueError("`features` come from the server; remove it, and use `resources` and `prompts`")
        return document

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.base_url is None) == (self.command is None):
            raise ValueError("say where the server is, with either `base_url` or `command`")
        if self.command is None and (self.env or self.secret_env):
            raise ValueError("`env` and `secret_env` are for a `command`; use `headers` and `auth`")
        if any(use.expired_when for use in self.auth_entries()):
            raise ValueError("an MCP server answers 401 to a token that has expired; remove `expired_when`")
        if self.command is None and self.cwd:
            raise ValueError("`cwd` is for a `command`; remove it")
        if self.command is None and self.files:
            raise ValueError("`files` confines a `command`; remove it")
        if self.command and "transport" in self.model_fields_set:
            raise ValueError("`transport` is for a `base_url`; remove it")
        if self.command and (self.auth or self.headers):
            raise ValueError("`headers` and `auth` are for a `base_url`; use `env` and `secret_env`")
        if self.command and self.egress.model_fields_set - {"idle_timeout"}:
            raise ValueError("a `command` makes its own connections; of `egress`, keep only `idle_timeout`")
        return self

    @property
    def feature_specs(self) -> Sequence[ActionSpec]:
        return self.features

    @property
    def has_state_per_session(self) -> bool:
        return self.state == "session"

    @property
    def told_to_models(self) -> str | None:
        return self.instructions

    def examples(self) -> Iterator[tuple[tuple[str | int, ...], str, Example]]:
        yield from super().examples()
        for tool, override in self.overrides.items():
            for number, example in enumerate(override.examples):
                yield ("overrides", tool, "examples", number), tool, example

    def in_terms_of(self, stored: Manifest) -> Manifest:
        if not isinstance(stored, McpManifest):
            return self
        if stored.features or any(each.annotations is not None for each in stored.actions):
            return self
        document = self.document()
        for key in {"instructions", "features", "elicitation"} - stored.model_fields_set:
            document.pop(key, None)
        for action in document["actions"]:
            for key in ("title", "annotations", "own_schema", "asks"):
                action.pop(key, None)
        return self.model_validate(document)

    def endpoints(self) -> list[Endpoint]:
        return super().endpoints() if self.base_url else []

    @property
    def pinning_user(self) -> tuple[str, str] | None:
        return (self.pin_as.app, self.pin_as.user) if self.pin_as else None

    @property
    def query(self) -> str:
        return URL(self.base_url or "").raw_query_string

    def idle_limit(self, *, owned: bool) -> float:
        """For how long a program or a stream is kept without a call."""
        stated = self.command and "idle_timeout" in self.egress.model_fields_set
        return (
            self.state_timeout if owned and self.state != "none" and not stated else self.egress.idle_timeout
        )

    def credential_names(self) -> list[str]:
        return super().credential_names() + [secret.credential for secret in self.secret_env.values()]

    def kept_credentials(self) -> list[str]:
        """Other users' programs can read a program's arguments."""
        line = " ".join(self.command or [])
        shown = [secret.credential for name, secret in self.secret_env.items() if f"$({name})" in line]
        return super().kept_credentials() + shown

    @property
    def keeps_data(self) -> bool:
        return any(f"$({DATA_VARIABLE})" in each for each in (*(self.command or ()), *self.env.values()))

    @property
    def runs_program(self) -> bool:
        return self.command is not None
