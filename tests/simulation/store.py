"""The database of all nodes: the gateway's real statements on SQLite in memory, behind a faulty network."""

import asyncio
from collections import defaultdict
from decimal import Decimal

from sqlalchemy import StaticPool, create_engine

from agent_reach.store.batching import Batcher
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import CommitInDoubt, Database, StoreUnavailable, Transaction
from agent_reach.store.sealed import TOTAL_SUM
from tests.simulation.clock import Clock, scheduler

_WATCH = """
CREATE TEMP TRIGGER opened AFTER INSERT ON task BEGIN SELECT moved(new.id, new.action, new.state); END;
CREATE TEMP TRIGGER changed AFTER UPDATE OF state ON task WHEN old.state <> new.state
BEGIN SELECT moved(new.id, new.action, new.state); END;
"""


class Store:
    def __init__(self):
        self.clock = Clock()
        self.connection = create_engine(
            "sqlite://", poolclass=StaticPool, isolation_level="AUTOCOMMIT"
        ).connect()
        self.sqlite = self.connection.connection.driver_connection
        self.sqlite.execute("PRAGMA foreign_keys=ON")
        self.cipher = Cipher({"key": bytes(32)})
        self._moves = []
        self._on_move = None

    def watch(self, on_move):
        """Hear of each change of a task's state as it is committed, whichever code made it."""
        self._on_move = on_move
        self.sqlite.create_function("moved", 3, lambda *move: self._moves.append(move))
        self.sqlite.executescript(_WATCH)

    def total(self):
        rows = self.connection.execute(TOTAL_SUM.table.select()).mappings()
        return sum(Decimal(TOTAL_SUM.open(self.cipher, row)) for row in rows)

    def query(self, query):
        scheduler.clock = self.clock
        try:
            return query(self.connection)
        except Exception as error:  # noqa: BLE001 - raised to its caller
            return error

    def commit(self, writes, keep=True):
        """One result for each write. As in the real store, one's exception does not fail the others."""
        scheduler.clock = self.clock
        places, results = defaultdict(list), [None] * len(writes)
        for place, (operation, _) in enumerate(writes):
            places[operation].append(place)
        self._moves.clear()
        self.sqlite.execute("BEGIN")
        try:
            transaction = Transaction(self.connection, scheduler.now + self.clock.wall, self.cipher)
            for operation, own in places.items():
                done = operation(transaction, [writes[place][1] for place in own])
                for place, result in zip(own, done, strict=True):
                    results[place] = result
        except Exception as error:  # noqa: BLE001 - raised to its caller
            self.sqlite.execute("ROLLBACK")
            return [error] if len(writes) == 1 else [self.commit([write], keep)[0] for write in writes]
        self.sqlite.execute("COMMIT" if keep else "ROLLBACK")
        for move in self._moves if keep else ():
            self._on_move(*move)
        return results


class SimulatedDatabase(Database):
    """One process's way to the store."""

    def __init__(self, store, weather, loop):
        self._store, self._weather, self._loop = store, weather, loop
        self._writes = Batcher(lambda writes: self._trip(self._commit_or_fail, writes))
        self.cut_off_until, self.cipher = 0.0, store.cipher

    async def read(self, query):
        return await self._trip(self._store.query, query)

    async def write(self, operation, item):
        return await self._writes.submit((operation, item))

    async def end_stalled(self):
        """A simulated transaction takes no time, so none can stall."""

    async def close(self):
        await self._writes.drained()

    def _trip(self, work, argument):
        answer = asyncio.get_running_loop().create_future()
        scheduler.after(self._weather.store_delay(), self._arrive, work, argument, answer)
        return answer

    def _arrive(self, work, argument, answer):
        weather = self._weather
        if self._loop.frozen and weather.dice.random() < 0.5:
            # It had not left the process yet.
            self._loop.deliver(scheduler.after, 0, self._arrive, work, argument, answer)
            return
        away = scheduler.now < max(self.cut_off_until, weather.store_away_until)
        result = StoreUnavailable("the database is away") if away else work(argument)
        scheduler.after(weather.store_delay(), self._loop.answer, answer, result)

    def _commit_or_fail(self, writes):
        weather = self._weather
        if scheduler.now < weather.store_read_only_until:
            return StoreUnavailable("the database is read-only")
        if weather.strikes("lost commit"):
            self._store.commit(writes, keep=False)
            return CommitInDoubt("the connection was lost")
        if weather.strikes("commit run twice"):
            self._store.commit(writes, keep=False)
        results = self._store.commit(writes)
        return CommitInDoubt("the connection was lost") if weather.strikes("lost commit reply") else results
