"""What every manifest says, whatever its kind. Each kind subclasses these models with its own part."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from agent_reach.manifest.expressions import expression, head_functions, reads_input
from agent_reach.manifest.pages import NoNextPage
from agent_reach.net.policy import Egress, Endpoint
from agent_reach.protocol import file_paths, jsonio
from agent_reach.protocol.file_paths import FilePath
from agent_reach.protocol.files import references_in
from agent_reach.protocol.replies import Status
from agent_reach.schema.files import FILE, admits_file, giving_files, lists_a_file
from agent_reach.schema.params import DefaultUse
from agent_reach.schema.view import Shape

if TYPE_CHECKING:
    from agent_reach.manifest.checking import ActionCheck

Effect = Literal["read", "idempotent", "write"]
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]
Name = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$", max_length=128)]
Scope = Annotated[str, StringConstraints(pattern=r"^\S+$", max_length=255)]


class Part(BaseModel):
    """A part of a manifest. A key that nothing enforces is refused."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def as_json(self, **options: Any) -> dict[str, Any]:
        """In place of pydantic's JSON mode, which turns a long number into a string."""
        dumped: dict[str, Any] = jsonio.trusted_loads(jsonio.dumps(self.model_dump(**options)))
        return dumped


class Retry(Part):
    max: int = Field(ge=0, le=10)


class Policy(Part):
    """Settings with a gateway-wide default, which a connector and then an action override."""

    timeout: Seconds | None = None
    attempt_timeout: Seconds | None = None
    async_timeout: Seconds | None = None
    retry: Retry | None = None
    max_response_bytes: int | None = Field(None, ge=64, le=16 * 1024 * 1024)
    duplicate_window: float | None = Field(None, ge=0, le=86400)


AboutAnswer = Annotated[str, expression(head=True)]
AboutPage = Annotated[str, expression(head=True, paging=True)]


class ResponseRules(Part):
    """How to read what the system answered."""

    select: AboutAnswer | None = None
    error_when: AboutAnswer | None = None
    error_message: AboutAnswer | None = None
    success_when: AboutAnswer | None = None
    unknown_when: AboutAnswer | None = None
    # True: every successful answer is a file. Or the paths of the result's base64 fields, which become files.
    file: bool | list[str] | None = None

    @field_validator("file", mode="before", json_schema_input_type=bool | str | list[str] | None)
    @classmethod
    def _paths_or_switch(cls, value: Any) -> Any:
        if value is None or isinstance(value, bool):
            return value
        paths = value if isinstance(value, list) else [value]
        if not all(isinstance(each, str) and file_paths.parsed(each) is not None for each in paths):
            raise ValueError(
                "write `true`, or the paths of base64 fields, as in [pdf, 'attachments[].content']"
            )
        return paths

    next: AboutPage | None = None
    total: AboutPage | None = None


AboutTask = Annotated[str, expression("params", "data", "caller", "task")]
AboutProbe = Annotated[str, expression("params", "data", "error", "task")]


class Reconcile(Part):
    """How to ask the system whether a write took effect. In `applied` and `result`, `data` is the answer."""

    action: str
    params: AboutTask | None = None
    applied: AboutProbe
    result: AboutProbe | None = None
    # Too short, and a request that is still on its way is taken for one that never arrived.
    settle_after: float = Field(60.0, ge=0, le=86400)
    on_mismatch: Literal["alert", "retry", "compensate"] = "alert"


class Compensate(Part):
    """How to undo a write."""

    action: str
    params: AboutTask | None = None


AboutPoll = Annotated[str, expression("data", "job", "params", "task", head=True)]


class Poll(Part):
    """How to ask about a job. `job` is the first answer, and `data` a poll's."""

    action: str
    # It gives an object, or the address of a request that `action` can make.
    params: Annotated[str, expression("job", "params", "caller", "task", head=True)] | None = None
    done: AboutPoll
    failed: AboutPoll | None = None
    result: AboutPoll | None = None
    # The shortest gap between two polls.
    interval: float = Field(2.0, ge=0.1, le=86400)

    @property
    def verdicts(self) -> dict[str, str]:
        """The expressions over a poll's answer."""
        written = {"done": self.done, "failed": self.failed, "result": self.result}
        return {key: source for key, source in written.items() if source}


class Deferred(Part):
    """The system answers at once. It reports the end to the address that it gets in `param`, or is asked."""

    param: str | None = None
    when: AboutAnswer | None = None
    poll: Poll | None = None

    @model_validator(mode="after")
    def _has_an_end(self) -> Self:
        if self.param is None and self.poll is None:
            raise ValueError("nothing would tell when the job ends; give `poll`, `param` or both")
        return self

    def sent(self, url: Any) -> dict[str, Any]:
        """The params that carry the completion URL."""
        return {} if self.param is None else {self.param: url}


class Fallback(Part):
    """What answers when the action fails and certainly did nothing: another action, or fixed `data`."""

    action: str | None = None
    params: Annotated[str, expression("params", "caller")] | None = None
    data: Any = None

    @model_validator(mode="after")
    def _one_answer(self) -> Self:
        if (self.action is not None) == ("data" in self.model_fields_set):
            raise ValueError("a fallback has either `action` or `data`; give exactly one")
        if self.params and self.action is None:
            raise ValueError("`params` goes with `action`; remove it")
        return self


class Notify(Part):
    """How to tell people of a held call."""

    action: str
    params: Annotated[str, expression("approval", "params")] | None = None


def _approver(entry: str) -> str:
    if entry == "caller" or re.fullmatch(r"group:\S(.*\S)?", entry):
        return entry
    if not re.fullmatch(r"[^@\s:,<>*]+@[^@\s:,<>*]+", entry):
        raise ValueError("an approver is `group:NAME`, one email address, or `caller`")
    return entry.lower()


Approver = Annotated[str, StringConstraints(max_length=255), AfterValidator(_approver)]


class Approval(Part):
    """People must allow the call, unless `when` is plainly false."""

    when: Annotated[str, expression("params", "caller")] | None = None
    expires_after: Seconds = 86400.0
    # With none, operators decide.
    approvers: Annotated[list[Approver], Field(min_length=1, max_length=100)] | None = None
    # Whose groups and emails those are. By default the app's idp, or else the tenant's only one.
    idp: Name | None = None
    count: int = Field(1, ge=1, le=10)
    notify: Notify | None = None

    @model_validator(mode="after")
    def _can_be_given(self) -> Self:
        named = set(self.approvers or ())
        if self.idp and not named - {"caller"}:
            raise ValueError("`idp` goes with groups or emails in `approvers`; add them, or remove it")
        if 0 < len(named) < self.count and not any(each.startswith("group:") for each in named):
            raise ValueError(f"`count` is {self.count}, but `approvers` names fewer people; add to them")
        return self


class Breaker(Part):
    failures: int = Field(5, ge=1, le=1_000_000)
    cooldown: Seconds = 30.0


class HealthCheck(Part):
    """Each kind adds what it asks its system."""

    interval: float = Field(15.0, ge=0.1, le=86400)
    timeout: float = Field(5.0, gt=0, le=300)


class ExampleUser(Part):
    id: str
    email: str | None = None
    name: str | None = None
    groups: list[str] = []


class ExampleCaller(Part):
    """Who makes a call that is only tried, as `bind` sees them."""

    tenant: str = "example"
    app: str = "example"
    user_id: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    user: ExampleUser | None = None


class ExpectedRequest(Part):
    """Only what is written is compared."""

    method: str | None = None
    url: str | None = None
    headers: dict[str, Any] = {}
    body: Any = None


class ExpectedError(Part):
    code: str | None = None
    message: str | None = None
    retryable: bool | None = None
    retry_after: float | None = None
    details: Any = None


class Example(Part):
    """A call that `connector test` makes, with no system."""

    name: str | None = None
    params: dict[str, Any] = {}
    caller: ExampleCaller = Field(default_factory=ExampleCaller)
    request: ExpectedRequest | None = None
    answer: Any = None
    status: Status | None = None
    data: Any = None
    error: ExpectedError | None = None
    meta: dict[str, Any] = {}


class ActionSpec(Policy):
    # Which of `success_when`, `header` and `status` this kind's answers give a meaning.
    head_rules: ClassVar[tuple[str, ...]] = ()
    # Its answers are bytes, which `response.file: true` can keep as they are.
    answers_in_bytes: ClassVar[bool] = False
    # Its own code decodes a param that is declared as base64, and would take a reference there for bytes.
    decodes_base64: ClassVar[bool] = False
    # Its results are MCP's contents or messages, which carry bytes as base64.
    gives_blobs: ClassVar[bool] = False
    # The keys of a `business_error`'s details, each with its type if it has just one. None: any keys.
    refusal_details: ClassVar[Mapping[str, str | None] | None] = None

    name: str
    description: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None
    capability_tags: list[str] = []
    required_scopes: Annotated[list[Scope], Field(min_length=1)] | None = None
    effect: Effect | None = None
    idempotency_window: float | None = Field(None, ge=1, allow_inf_nan=False)
    no_effect: list[Annotated[int, Field(ge=300, le=599)]] = []
    aliases: dict[str, list[str]] = {}
    bind: dict[str, Annotated[str, expression("caller", "params")]] = {}
    response: ResponseRules | None = None
    deferred: Deferred | None = None
    reconcile: Reconcile | None = None
    compensate: Compensate | None = None
    undone_by: list[str] = []
    settled_by: Literal["operator", "caller"] = "operator"
    min_interval: float | None = Field(None, ge=0, le=86400)
    cache_ttl: float | None = Field(None, ge=0, le=3600)
    fallback: Fallback | None = None
    approval: Approval | bool = False
    # In no dump, so they are never stored, shown to a model or compared between versions.
    examples: list[Example] = Field([], exclude=True)

    @field_validator("approval", mode="before")
    @classmethod
    def _approval_or_switch(cls, value: Any) -> Any:
        return value if isinstance(value, bool) else Approval.model_validate(value)

    @property
    def notify(self) -> Notify | None:
        return None if isinstance(self.approval, bool) else self.approval.notify

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str) -> str:
        if not 0 < len(name) <= 128 or "__" in name or " " in name or not name.isprintable():
            raise ValueError("an action's name has 1 to 128 characters, with no white space and no `__`")
        return name

    @model_validator(mode="after")
    def _has_such_answers(self) -> Self:
        rules = dict(self.response or ()) | {"when": self.deferred and self.deferred.when}
        rules["poll"] = self.poll and self.poll.params
        used = {
            name for source in rules.values() if isinstance(source, str) for name in head_functions(source)
        }
        used.update(["success_when"] if rules.get("success_when") else [])
        if unusable := used - {*self.head_rules}:
            raise ValueError(f"`{min(unusable)}` means nothing for this kind's answers; remove it")
        return self

    @model_validator(mode="after")
    def _safe_to_reconcile(self) -> Self:
        effect = self.effect or self.implied_effect()
        if effect == "read" and (self.reconcile or self.compensate or self.undone_by):
            raise ValueError("a read has nothing to reconcile or undo; remove the key, or declare `effect`")
        if effect == "read" and self.settled_by == "caller":
            raise ValueError("a read is never unknown; remove `settled_by`, or declare `effect`")
        if effect != "read" and self.cache_ttl:
            raise ValueError("only a read can be cached; remove `cache_ttl`, or declare `effect: read`")
        if self.idempotency_window and effect != "idempotent":
            raise ValueError("only an idempotent action is repeated; remove `idempotency_window`")
        policy = self.reconcile.on_mismatch if self.reconcile else None
        if policy == "retry" and effect != "idempotent":
            raise ValueError("`on_mismatch: retry` could do a write twice; it needs an idempotent action")
        if policy == "compensate" and self.compensate is None:
            raise ValueError("`on_mismatch: compensate` needs the action's `compensate`; add it")
        return self

    @property
    def internal(self) -> bool:
        """Only the gateway calls it, to reconcile or undo another action. No app sees it."""
        return False

    @property
    def keyed(self) -> bool:
        """It is idempotent only under one task's id, so an identical new task would do it again."""
        return False

    @property
    def repeatable_for(self) -> float | None:
        """For how many seconds an idempotent action's system knows a repeat. None: for ever."""
        return self.idempotency_window

    @property
    def added_params(self) -> list[str]:
        """Those that the gateway fills in as it sends a call."""
        return list(self.deferred.sent(None)) if self.deferred else []

    @property
    def effect_is_hinted(self) -> bool:
        """Only its system says what its effect is, which is not enough to send a call again."""
        return False

    @property
    def needs_answers(self) -> bool:
        """Whether it is only for callers that can be asked questions."""
        return False

    @property
    def as_mcp_tool(self) -> dict[str, Any] | None:
        """If it is an MCP server's tool: those keys of its listing that are passed on."""
        return None

    @property
    def calls(self) -> dict[str, bool]:
        """A workflow's: the actions of its steps, and whether each is called in every run."""
        return {}

    @property
    def lent_scopes(self) -> dict[str, list[str]] | None:
        """A workflow's, if it has `scopes: own`: by action, the scopes that it lends to its runs."""
        return None

    @property
    def poll(self) -> Poll | None:
        return self.deferred.poll if self.deferred else None

    @property
    def job_reader(self) -> "ActionSpec | None":
        """The read that gives the result of a job which its connector was following, by `taskId`."""
        return None

    def params_at(self, address: str) -> dict[str, Any] | None:
        """The params with which it asks for this URL, if there are any."""
        return None

    @property
    def may_defer(self) -> bool:
        """Its connector may be asked for a completion URL."""
        return self.deferred is not None

    @property
    def takes_files(self) -> bool:
        """Its params may name files, which are then looked up at admission."""
        return False

    @property
    def file_params(self) -> Sequence[FilePath]:
        """The params that take base64 or a reference, where the kind can tell."""
        return ()

    @property
    def gives_file(self) -> bool:
        """Every successful answer is a file."""
        return self.response is not None and self.response.file is True

    @cached_property
    def allows_file(self) -> bool:
        """A file would hold all that `select` or the output schema is there to leave out."""
        selects = self.response and self.response.select and reads_input(self.response.select)
        return self.gives_file or (not selects and admits_file(self.output_schema))

    @property
    def file_fields(self) -> list[FilePath]:
        """Of its result, those that come as base64 and are given as files."""
        written = self.response.file if self.response else None
        paths = map(file_paths.parsed, written) if isinstance(written, list) else ()
        return [path for path in paths if path is not None]

    @property
    def result_schema(self) -> dict[str, Any] | None:
        """`output_schema`, with a file wherever `response.file` makes one."""
        schema, rules = self.output_schema, self.response
        if rules is None or not rules.file:
            return schema
        if rules.file is not True:
            return schema and giving_files(schema, self.file_fields)
        return schema if rules.select or (schema and lists_a_file(schema)) else FILE

    def file_references(self, params: dict[str, Any]) -> list[str]:
        """Each once. A kind that takes them only in certain params overrides this."""
        return references_in(params)

    def address(self, params: dict[str, Any]) -> str | None:
        """Which of its system's records a write with these params goes to, if the kind can tell."""
        return None

    def replaced_address(self, params: dict[str, Any]) -> str | None:
        """The `address`, where any other write to it may undo this one."""
        return None

    def implied_effect(self) -> Effect:
        """The effect when none is declared. A kind that knows better overrides this."""
        return "write"

    @property
    def answer_schema(self) -> dict[str, Any] | None:
        """All that an answer can hold, where the kind itself decides that."""
        return None

    def check_with(self, check: "ActionCheck") -> None:
        """Puts the kind's own keys to the checks of registration, which a stored version need not pass."""

    def default_use(self, param: str) -> DefaultUse:
        """Who applies this optional param's `default`. A kind whose system cannot know it overrides this."""
        return "system"

    def unsendable(self, params: dict[str, Any]) -> list[str]:
        """Why valid params cannot be put into this kind's protocol, as sentences for a model.

        Asked before the ledger, so such a call is refused as `invalid_params` and nothing is stored.
        """
        return []


class Manifest(Policy):
    kind: str
    name: Name
    version: Annotated[
        str, StringConstraints(pattern=r"^\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$", max_length=64)
    ]
    description: str | None = None
    health_check: HealthCheck | None = None
    breaker: Breaker | bool = True
    actions: Sequence[ActionSpec] = Field(min_length=1)

    @field_validator("breaker", mode="before")
    @classmethod
    def _breaker_or_switch(cls, value: Any) -> Any:
        """Left to the union, one mistake would be reported once for each of its members."""
        return value if isinstance(value, bool) else Breaker.model_validate(value)

    @model_validator(mode="after")
    def _distinct_actions(self) -> Self:
        seen: set[str] = set()
        for action in self.actions:
            if action.name in seen:
                raise ValueError(f"two actions are named {action.name}; rename one")
            seen.add(action.name)
        return self

    @property
    def feature_specs(self) -> Sequence[ActionSpec]:
        """Reads that are not tools, such as an MCP server's resources and prompts. No call names one."""
        return ()

    def examples(self) -> Iterator[tuple[tuple[str | int, ...], str, Example]]:
        """Each with its path and its action's name."""
        for index, action in enumerate(self.actions):
            for number, example in enumerate(action.examples):
                yield ("actions", index, "examples", number), action.name, example

    def document(self) -> dict[str, Any]:
        """As it is stored and shown."""
        style = {"by_alias": True, "exclude_unset": True}
        if not self.actions:
            return self.as_json(**style)
        # An action at a time, since pydantic holds the GIL for all that it writes.
        document = self.model_copy(update={"actions": []}).as_json(**style)
        return document | {"actions": [action.as_json(**style) for action in self.actions]}

    @classmethod
    def oversized(cls, document: dict[str, Any]) -> Iterator[tuple[tuple[str, ...], str]]:
        """What registering refuses before it builds the model, as building it would hold up other calls."""
        return iter(())

    def mistakes(self) -> Iterable[tuple[tuple[str | int, ...], str]]:
        """The path and cause of what registering refuses, where an action alone cannot tell."""
        return ()

    def read_link(
        self,
        action: ActionSpec,
        shape: Shape,
        link: str,
        params: dict[str, Any],
        holds_secret: Callable[[str], bool],
    ) -> dict[str, Any]:
        """The params that change, for the action to fetch that link. `shape` is that of its input."""
        raise NoNextPage("this kind follows no links", "write `response.next`, as in {after: next_cursor}")

    @property
    def has_state_per_session(self) -> bool:
        """Its system may answer two sessions of one user differently."""
        return False

    @property
    def told_to_models(self) -> str | None:
        """Its system's instructions on using its actions."""
        return None

    def in_terms_of(self, stored: "Manifest") -> "Manifest":
        """Without what registering did not yet pin when that version was stored, so that the two compare."""
        return self

    @property
    def references(self) -> set[str]:
        """The actions of other connectors that it may call."""
        rules = (
            rule
            for each in self.actions
            for rule in (each.reconcile, each.compensate, each.fallback, each.poll, each.notify)
        )
        named = {rule.action for rule in rules if rule and rule.action}
        for each in self.actions:
            named.update(each.calls)
        return named - {each.name for each in self.actions}

    def credential_names(self) -> list[str]:
        """The credentials that it is known to need, so that registering can warn of a missing one."""
        return []

    @property
    def pinning_user(self) -> tuple[str, str] | None:
        """The app and the user under whose own account its system is asked for its actions."""
        return None

    def kept_credentials(self) -> list[str]:
        """Those that stay in a connection, a program or a folder between calls. None may be a user's."""
        return self.credential_names()

    @property
    def keeps_data(self) -> bool:
        """Its programs have folders that outlast them."""
        return False

    def egress_for_tokens(self, credential: str) -> Egress | None:
        """The way by which that credential asks for tokens. Only one that it is tied to, as all of it."""
        return None

    def endpoints(self) -> list[Endpoint]:
        """Where its system is, as far as the manifest says."""
        return []

    @property
    def touches_host(self) -> bool:
        """It runs a program on the gateway's machine, or reads a file there."""
        return False
