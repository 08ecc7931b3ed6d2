"""Which faults a run has, and how often. Each seed leaves some out, so that they do not mask the rest."""

from collections import Counter

# The chance for each commit or request.
OF_THE_STORE = {"lost commit": 0.02, "lost commit reply": 0.02, "commit run twice": 0.02, "slow store": 0.004}
OF_THE_SYSTEM = {
    "no connection": 0.03,
    "lost request": 0.04,
    "lost reply": 0.04,
    "late request": 0.04,
    "error before acting": 0.02,
    "error after acting": 0.02,
    "throttled": 0.02,
    "failed job": 0.05,
    "late notice": 0.2,
    "overdue job": 0.1,
    "slow child": 0.3,
}
# These come one after another, at random moments.
EVENTS = (
    "freeze",
    "freeze in the act of sending",
    "kill",
    "stop",
    "machine vanishes",
    "node cut off from the store",
    "store away",
    "store read-only",
    "store's clock steps",
    "machine's clock steps",
)
FAULTS = (*OF_THE_STORE, *OF_THE_SYSTEM, *EVENTS)


class Weather:
    def __init__(self, dice, faults=None):
        self.dice = dice
        if faults is None:
            healthy = OF_THE_SYSTEM if dice.random() < 0.2 else ()
            faults = [name for name in FAULTS if dice.random() < 0.6 and name not in healthy]
        self.events = [name for name in EVENTS if name in faults]
        force = dice.choice((0.25, 0.5, 1, 2))
        self._chances = {
            name: chance * force for name, chance in (OF_THE_STORE | OF_THE_SYSTEM).items() if name in faults
        }
        self.system_is_healthy = not any(name in OF_THE_SYSTEM for name in faults)
        self.stormy = False
        self.store_away_until = self.store_read_only_until = 0.0
        self.struck = Counter()

    def strikes(self, fault):
        if self.stormy and fault in self._chances and self.dice.random() < self._chances[fault]:
            self.struck[fault] += 1
            return True
        return False

    def store_delay(self):
        return self.dice.random() * (1.5 if self.strikes("slow store") else 0.02)
