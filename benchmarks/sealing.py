"""What encryption at rest costs: `python -m benchmarks.sealing [ROWS]`."""

import asyncio
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

from sqlalchemy import insert, update

from agent_reach.credentials.keyring import Keyring
from agent_reach.credentials.master_keys import master_key
from agent_reach.server.workers import Slot
from agent_reach.store import tables
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database, Transaction
from agent_reach.store.migrations import migrate
from agent_reach.store.resealing import Resealer
from agent_reach.store.revision import Revision
from agent_reach.store.sealed import keyed


def each_value() -> None:
    cipher = Cipher({"k" * 32: bytes(32)})
    for size, number in ((600, 2000), (32 * 1024, 100), (1024 * 1024, 5)):
        plain = b"x" * size
        sealed = cipher.seal_json(plain, "here")
        seal, unseal = (
            min(timeit.repeat(work, number=number, repeat=9, timer=time.process_time)) / number * 1e6
            for work in (
                partial(cipher.seal_json, plain, "here"),
                partial(cipher.unseal_json, sealed, "here"),
            )
        )
        print(f"{size} bytes: seal {seal:.1f} µs, open {unseal:.1f} µs, stored as {len(sealed)}")
    hashing = timeit.repeat(
        partial(keyed, "0" * 32, "0" * 64), number=2000, repeat=9, timer=time.process_time
    )
    print(f"keying an idempotency key: {min(hashing) / 2000 * 1e6:.1f} µs")


def add_clear_traces(count: int, tx: Transaction) -> None:
    same = {"kind": "call", "status": "success", "started_at": 0, "duration_ms": 1, "facet": 0}
    detail = f'{{"result":"{"x" * 600}"}}'
    rows = [same | {"id": f"{n:032x}", "trace_id": f"{n:032x}", "detail": detail} for n in range(count)]
    tx.connection.execute(insert(tables.trace), rows)
    tx.change(update(tables.data_key).values(resealing=None))


async def resealing(file: Path, count: int) -> None:
    database = Database(file)
    await database.transact(migrate)
    keyring = Keyring(database, Revision(database, Slot([0], 0)), lambda _: [master_key("m" * 32, {})])
    await keyring.open()
    await database.transact(partial(add_clear_traces, count))
    resealer, waits = Resealer(database, "salt"), [0.0]

    async def reseal() -> None:
        while (await keyring.resealing())["stage"] != "done":
            await resealer.turn()

    start, cpu, work = time.perf_counter(), time.process_time(), asyncio.create_task(reseal())
    while not work.done():
        asked = time.perf_counter()
        await database.transact(lambda tx: tx.change(update(tables.revision).values(number=1)))
        waits.append(time.perf_counter() - asked)
        await asyncio.sleep(0.05)
    await work
    took, cpu = time.perf_counter() - start, time.process_time() - cpu
    print(f"resealing traces on SQLite: {count / took:.0f} a second, {cpu / count * 1e6:.0f} µs of CPU each")
    print(f"the longest that another write waited: {max(waits) * 1000:.0f} ms")
    await database.close()


if __name__ == "__main__":
    each_value()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(resealing(Path(folder, "gateway.db"), int(sys.argv[1]) if sys.argv[1:] else 40_000))
