"""Where each of a connector's versions stands. Versions are named by their numbers."""

from dataclasses import dataclass, replace
from typing import TypedDict

# How far back `connector rollback` can go.
REMEMBERED = 20


class RolloutView(TypedDict):
    percent: float
    app_ids: tuple[str, ...]
    tenants: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Rollout:
    """Who gets a canary: any caller that one of the three names."""

    percent: float = 0.0
    app_ids: tuple[str, ...] = ()
    tenants: tuple[str, ...] = ()

    def describe(self) -> RolloutView:
        return {"percent": self.percent, "app_ids": self.app_ids, "tenants": self.tenants}


@dataclass(frozen=True, slots=True)
class Canary:
    version: str
    rollout: Rollout


@dataclass(frozen=True, slots=True)
class Review:
    version: str
    # None: once approved, it goes to everyone.
    rollout: Rollout | None
    # Whoever registered this version, at any time. None of them may approve it.
    authors: tuple[str, ...]
    approvals: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Release:
    stable: str | None = None
    # Versions that were stable before it, oldest first.
    earlier: tuple[str, ...] = ()
    canary: Canary | None = None
    review: Review | None = None
    # The version that was last rolled back or rejected.
    withdrawn: str | None = None
    disabled: bool = False
    shared_with: tuple[str, ...] = ()
    # An admin has let its programs run where there is no Landlock.
    unsandboxed: bool = False

    def has_served(self, version: str) -> bool:
        """Whether it passed the checks, and was not taken back."""
        return version in (self.stable, *self.earlier, self.canary and self.canary.version)

    def before(self, version: str, registered: list[str]) -> str | None:
        """The version that this one replaced, or would. `registered` is all of them, oldest first."""
        if version == self.stable:
            return self.earlier[-1] if self.earlier else None
        if version in (each.version for each in (self.canary, self.review) if each):
            return self.stable
        older = registered[: registered.index(version)]
        served = [each for each in older if each in (*self.earlier, self.stable)]
        # Past what is remembered, any of them may have been served.
        return next(reversed(served or (older if len(self.earlier) == REMEMBERED else [])), None)

    def launched(self, version: str, rollout: Rollout | None) -> "Release":
        review = None if self.review and self.review.version == version else self.review
        cleared = replace(
            self, review=review, withdrawn=None if self.withdrawn == version else self.withdrawn
        )
        if rollout is not None:
            return replace(cleared, canary=Canary(version, rollout))
        if version == self.stable:
            return cleared
        earlier = tuple(each for each in (*self.earlier, self.stable) if each and each != version)
        return replace(cleared, stable=version, earlier=earlier[-REMEMBERED:], canary=None)

    def rolled_back(self) -> "Release | None":
        """Without its canary, or else on the version before. None if there is nothing to go back to."""
        if self.canary:
            return replace(self, canary=None, withdrawn=self.canary.version)
        if self.earlier:
            return replace(self, stable=self.earlier[-1], earlier=self.earlier[:-1], withdrawn=self.stable)
        return None
