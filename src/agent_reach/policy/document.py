"""A tenant's policy as an operator writes it."""

from collections import Counter
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from agent_reach.manifest.expressions import expression
from agent_reach.manifest.models import Approval, Approver, Effect, Name, Notify, Part, Seconds

MAX_ENTRIES = 500

Glob = Annotated[str, StringConstraints(pattern=r"^[^\s\x00-\x1f]+$", max_length=255)]
GlobList = Annotated[list[Glob], Field(min_length=1, max_length=100)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255)]
OverCall = Annotated[str, expression("params", "caller", "lookup")]
Kind = Literal["phone", "card", "cn_id", "email", "iban", "us_ssn"]

_SECTIONS = ("rules", "trusted", "redact")
_OF_APPROVALS = ("approvers", "idp", "count", "notify", "expires_after")


class Lookup(Part):
    """A read whose result the rule sees as `lookup`."""

    action: Text
    params: Annotated[str, expression("params", "caller")] | None = None


class Total(Part):
    """The rule matches a call that would take the sum of `of` past `max`, within `window` seconds."""

    of: OverCall
    per: OverCall | None = None
    max: Decimal = Field(ge=0)
    window: Seconds


class Rule(Part):
    """It matches a call for which every condition that it has holds."""

    name: Name
    actions: GlobList
    apps: GlobList | None = None
    groups: list[Text] | None = Field(None, min_length=1, max_length=100)
    effects: list[Effect] | None = Field(None, min_length=1)
    lookup: Lookup | None = None
    when: OverCall | None = None
    total: Total | None = None
    after: GlobList | None = None
    unless_known: OverCall | None = None
    known: list[Text] = Field([], max_length=1000)
    then: Literal["approve", "deny"]
    message: Annotated[str, StringConstraints(min_length=1, max_length=500)] | None = None

    approvers: Annotated[list[Approver], Field(min_length=1, max_length=100)] | None = None
    idp: Name | None = None
    count: int = Field(1, ge=1, le=10)
    notify: Notify | None = None
    expires_after: Seconds = 86400.0

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.known and not self.unless_known:
            raise ValueError("`known` goes with `unless_known`, which says what must be known; add that")
        if self.then == "deny" and (stray := self.model_fields_set.intersection(_OF_APPROVALS)):
            raise ValueError(f"`{min(stray)}` goes with `then: approve`; remove it")
        self.approval()
        return self

    def approval(self) -> Approval:
        return Approval(**{key: getattr(self, key) for key in _OF_APPROVALS})


class Trusted(Part):
    """These fields of the actions' results, at any depth, make their values known."""

    actions: GlobList
    fields: list[Text] = Field(min_length=1, max_length=100)


class Redaction(Part):
    """What a model is never shown of the actions' results."""

    actions: GlobList
    kinds: list[Kind] = []
    fields: list[Text] = Field([], max_length=100)
    patterns: list[Text] = Field([], max_length=100)


class PolicyDocument(Part):
    # It is a request's body, which FastAPI cannot build late.
    model_config = ConfigDict(defer_build=False)

    # Only an admin may change it.
    locked: bool = False
    rules: list[Rule] = Field([], max_length=MAX_ENTRIES)
    trusted: list[Trusted] = Field([], max_length=MAX_ENTRIES)
    redact: list[Redaction] = Field([], max_length=MAX_ENTRIES)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: each for key, each in given.items() if each is not None or key not in _SECTIONS}

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if twice := [name for name, count in Counter(each.name for each in self.rules).items() if count > 1]:
            raise ValueError(f"two rules are called {twice[0]}; rename one")
        return self
