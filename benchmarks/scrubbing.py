"""What scrubbing costs as a tenant's secrets grow in number. Times are this process's CPU.

python benchmarks/scrubbing.py [COUNT ...]
"""

import base64
import random
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

from agent_reach.credentials.known import KnownSecrets
from agent_reach.protocol import jsonio

LARGE = 16 * 1024 * 1024
rng = random.Random(1)


def secret() -> str:
    return f"sk-live-{base64.urlsafe_b64encode(rng.randbytes(24)).decode()}"


def row(number: int) -> dict[str, Any]:
    return {"id": number, "name": f"Customer {rng.randbytes(4).hex()}", "city": "Lisbon", "total": number / 4}


def seconds(work: Callable[[], Any], times: int, rounds: int) -> float:
    def once() -> float:
        start = time.process_time()
        for _ in range(times):
            work()
        return (time.process_time() - start) / times

    return min(once() for _ in range(rounds))


def change(known: KnownSecrets) -> None:
    known.add("shop", new := secret())
    known.remove("shop", new)


def main(counts: list[int]) -> None:
    first = secret()
    rows = [row(number) for number in range(LARGE // 76)]
    small = {"small": rows[:3], "small, escaped": [*rows[:3], "a\nb%20c"]}
    large = {
        "rows": rows,
        "rows and a secret": [*rows, first],
        "base64": base64.b64encode(rng.randbytes(LARGE * 3 // 4)).decode(),
        "only escapes": "%20" * (LARGE // 3),
        "only near misses": "".join(secret()[:20] for _ in range(LARGE // 20)),
    }
    print(f"small is {len(jsonio.dumps(small['small']))} bytes, and the others are 16 MiB")
    for count in counts:
        known = KnownSecrets()
        tracemalloc.start()
        for each in (first, *(secret() for _ in range(count - 1))):
            known.add("shop", each)
        clean = known.scrubber("shop", "crm").clean
        assert clean([first]) == known.scrub_log([first], None, None) == ["[redacted]"]
        memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        print(f"\n{count:,} secrets")
        if count >= 10_000:
            print(f"  {'memory of each':22}{memory / count:8.0f} B")
        for name, value in small.items():
            print(f"  {name:22}{seconds(partial(clean, value), 1000, 5) * 1e6:8.1f} us")
        for name, value in large.items():
            print(f"  {name:22}{seconds(partial(clean, value), 1, 1):8.2f} s")
        print(f"  {'add and remove one':22}{seconds(partial(change, known), 200, 3) * 1e6:8.1f} us")


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [1, 10, 100_000])
