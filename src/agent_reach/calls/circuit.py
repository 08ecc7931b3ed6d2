"""When a breaker opens and closes, and how many retries a system is sent. Time is passed in."""

from dataclasses import dataclass

RETRY_SHARE = 0.2
# The floor, which lets a quiet connector retry: so many in hand, and so many more a second.
RETRIES_IN_HAND = 20.0
RETRIES_A_SECOND = 0.5
# What callers are told to wait while a probe is out.
_WHILE_PROBING = 1.0


@dataclass(slots=True)
class Circuit:
    threshold: float
    cooldown: float
    failures: int = 0
    # While it is open, when the next probe may go.
    shut_until: float | None = None
    # The probe that is out. Only its outcome changes an open circuit.
    probe: object | None = None
    # When it last stopped being closed.
    opened_at: float = 0.0

    @property
    def closed(self) -> bool:
        return self.shut_until is None

    def admit(self, who: object, now: float, wait: float) -> bool:
        """A probe that is silent for `wait` seconds loses its place to the next."""
        if self.shut_until is None:
            return True
        if now < self.shut_until:
            return False
        self.probe, self.shut_until = who, now + wait
        return True

    def retry_after(self, now: float) -> float:
        left = max((self.shut_until or now) - now, 0.0)
        return left if self.probe is None else min(left, _WHILE_PROBING)

    def answered(self, who: object) -> None:
        if self.closed or who is self.probe:
            self.failures, self.shut_until, self.probe = 0, None, None

    def failed(self, who: object, now: float) -> bool:
        """Whether this opened it, or opened it again."""
        if not self.closed and who is not self.probe:
            return False
        self.failures += 1
        if self.failures < self.threshold:
            return False
        self.opened_at = now if self.closed else self.opened_at
        self.shut_until, self.probe = now + self.cooldown, None
        return True

    def withdraw(self, who: object, now: float) -> None:
        """A probe that proved nothing makes way for another."""
        if who is self.probe:
            self.shut_until, self.probe = now, None


@dataclass(slots=True)
class RetryBudget:
    at: float
    balance: float = RETRIES_IN_HAND

    def earn(self) -> None:
        self.balance = min(self.balance + RETRY_SHARE, RETRIES_IN_HAND)

    def spend(self, now: float) -> bool:
        self.balance = min(self.balance + (now - self.at) * RETRIES_A_SECOND, RETRIES_IN_HAND)
        self.at = now
        if self.balance < 1:
            return False
        self.balance -= 1
        return True


@dataclass(slots=True)
class Permit:
    """A breaker's answer to one call."""

    circuit: Circuit
    retries: RetryBudget
    granted: bool = False
