"""A tenant's limits as an operator declares them, and who may change which."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator, model_validator

from agent_reach.protocol.replies import Refusal

MAX_LIMITS = 500
MAX_CONCURRENCY = 100_000
DAY = 86400.0

Kind = Literal["rate", "daily", "budget", "concurrency"]
Dimension = Literal["app", "user", "session", "connector", "action"]
Calls = Annotated[int, Field(ge=1, le=10**12, strict=True)]
Glob = Annotated[str, StringConstraints(pattern=r"^[^\s\x00-\x1f]+$", max_length=255)]

_KINDS: tuple[Kind, ...] = ("rate", "daily", "budget", "concurrency")


class LimitView(TypedDict, total=False):
    """Only what is set."""

    rate: int
    daily: int
    budget: int
    concurrency: int
    window: float
    per: list[Dimension]
    app: str
    connector: str
    action: str
    locked: bool


class Limit(BaseModel):
    """One of `rate`, `daily`, `budget` and `concurrency`, over the calls that match its patterns."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    rate: Calls | None = None
    daily: Calls | None = None
    budget: Calls | None = None
    concurrency: int | None = Field(None, ge=1, le=MAX_CONCURRENCY, strict=True)
    window: float | None = Field(None, ge=0.001, le=31 * DAY)
    # What is counted apart. With none, the tenant has one count.
    per: list[Dimension] = []
    app: Glob | None = None
    connector: Glob | None = None
    action: Glob | None = None
    # Only an admin may change it. Unsaid, it is true of what an admin sets.
    locked: bool | None = None

    @field_validator("per")
    @classmethod
    def _in_one_order(cls, per: list[Dimension]) -> list[Dimension]:
        return sorted(set(per))

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(
                "give exactly one of rate, daily, budget and concurrency; for two, set two limits"
            )
        if self.window and self.kind not in ("rate", "budget"):
            raise ValueError(f"window goes with rate or budget, not with {self.kind}; remove it")
        if self.concurrency and (self.app or self.action or set(self.per) - {"connector"}):
            raise ValueError(
                "concurrency is capped for the tenant or by connector; for anything else, set a rate"
            )
        return self

    @property
    def kind(self) -> Kind:
        return next(kind for kind in _KINDS if getattr(self, kind) is not None)

    @property
    def calls(self) -> int:
        return int(getattr(self, self.kind))

    @property
    def seconds(self) -> float:
        return self.window or (60.0 if self.rate else DAY)


def settled(before: Mapping[str, Limit], wanted: Mapping[str, Limit], *, by_admin: bool) -> dict[str, Limit]:
    """The document to store, with every lock decided. Raises `Refusal`.

    A call must pass every limit that matches it, so a limit that is added can never loosen a locked one.
    """
    if len(wanted) > MAX_LIMITS:
        raise Refusal("invalid_request", f"A tenant has at most {MAX_LIMITS} limits. Use `per` and patterns.")
    locked = {name for name, limit in before.items() if limit.locked}
    after = {
        name: limit.model_copy(update={"locked": by_admin or name in locked})
        if limit.locked is None
        else limit
        for name, limit in sorted(wanted.items())
    }
    if not by_admin:
        for name in sorted(locked | {name for name, limit in after.items() if limit.locked}):
            if name not in locked:
                raise Refusal("forbidden", f"Only an admin may lock a limit. Set {name} without `locked`.")
            if after.get(name) != before[name]:
                raise Refusal(
                    "forbidden",
                    f"The limit {name} is locked, so only an admin may change or remove it. "
                    "Keep it as it is; to tighten it, add a limit under another name.",
                )
    return after
