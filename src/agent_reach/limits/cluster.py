"""Counts and slots that all nodes share, in Redis. While it is away, everything is granted."""

import asyncio
import itertools
import secrets
import struct
from collections.abc import Sequence
from typing import Any

from agent_reach.limits.charges import Charge, Denial
from agent_reach.limits.redis_client import RedisClient

# How long a dead node keeps its slots. Too short, and a node that stalls loses those of calls that still run.
SLOT_LEASE = 10.0

_NOW = "local time = redis.call('TIME'); local now = time[1] + time[2] / 1e6"
# The rules of `counters.py`, on Redis's clock. Gives nothing, or which key refused and the wait.
_ADD = (
    _NOW
    + """
local calls, holder, lease = tonumber(ARGV[1]), ARGV[2], tonumber(ARGV[3])
local refused, longest, counts = nil, -1, {}
for i, key in ipairs(KEYS) do
  local kind, most = ARGV[4*i], tonumber(ARGV[4*i+1])
  local seconds, refill = tonumber(ARGV[4*i+2]), tonumber(ARGV[4*i+3])
  local wait
  if kind == 'concurrency' then
    redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
    if redis.call('ZCARD', key) >= most then wait = 0 end
  else
    local used, at, ends, stored = 0, now, 0, redis.call('GET', key)
    if stored then used, at, ends = struct.unpack('<ddd', stored) end
    if ends <= now then used = 0 end
    if refill > 0 then
      used, ends = math.max(math.min(used, most) - math.max(now - at, 0) * refill, 0), now + seconds
    elseif used == 0 then
      ends = now + seconds - (kind == 'daily' and now % seconds or 0)
    end
    local excess = used + calls - most
    if calls > 0 and excess > 1e-6 then wait = refill > 0 and excess / refill or ends - now end
    counts[i] = {used + calls, ends}
  end
  if wait and wait > longest then refused, longest = i, wait end
end
if refused then return {refused - 1, tostring(longest)} end
for i, key in ipairs(KEYS) do
  local count = counts[i]
  if not count then
    redis.call('ZADD', key, now + lease, holder)
    redis.call('PEXPIRE', key, math.ceil(lease * 1000))
  elseif count[1] > 0 then
    local packed = struct.pack('<ddd', count[1], now, count[2])
    redis.call('SET', key, packed, 'PX', math.max(math.ceil((count[2] - now) * 1000), 1))
  else
    redis.call('DEL', key)
  end
end
"""
)
_RENEW = (
    _NOW
    + """
for i = 2, #ARGV do redis.call('ZADD', KEYS[1], now + ARGV[1], ARGV[i]) end
redis.call('PEXPIRE', KEYS[1], math.ceil(ARGV[1] * 1000))
"""
)


class Cluster:
    def __init__(self, link: RedisClient) -> None:
        self._link = link
        process = secrets.token_hex(8)
        self._names = (f"{process}:{number}" for number in itertools.count())
        self._held: dict[str, Sequence[Charge]] = {}

    def new_holder(self) -> str:
        return next(self._names)

    async def take(self, charges: Sequence[Charge], caps: Sequence[Charge], holder: str) -> Denial | None:
        both = [*charges, *caps]
        if refused := await self._add(both, 1, holder):
            return Denial(float(refused[1]), both[refused[0]].meter)
        if caps:
            self._held[holder] = caps
        return None

    async def refund(self, charges: Sequence[Charge]) -> None:
        await self._add(charges, -1, "")

    def release(self, caps: Sequence[Charge], holder: str) -> asyncio.Future[Any]:
        """Done when the other nodes can have the slots."""
        self._held.pop(holder, None)
        return [self._link.send("ZREM", _name(key), holder) for key, _ in caps][-1]

    async def used(self, charges: Sequence[Charge]) -> list[float] | None:
        """None while Redis is away."""
        if (time := await self._link.send("TIME")) is None:
            return None
        now = time[0] + time[1] / 1e6
        answers = await asyncio.gather(
            *(
                self._link.send("ZCOUNT", _name(key), f"({now}", "+inf")
                if meter.kind == "concurrency"
                else self._link.send("GET", _name(key))
                for key, meter in charges
            )
        )
        counts = []
        for (_, meter), answer in zip(charges, answers, strict=True):
            if isinstance(answer, bytes):
                used, at, ends = struct.unpack("<ddd", answer)
                counts.append(meter.still_used(used, at, ends, now))
            else:
                counts.append(answer or 0)
        return counts if self._link.up else None

    async def renew_slots(self) -> None:
        """This also tells a Redis that came back of the calls that began without it."""
        await self._link.probe()
        holders: dict[bytes, list[str]] = {}
        for holder, caps in self._held.items():
            for key, _ in caps:
                holders.setdefault(key, []).append(holder)
        await asyncio.gather(
            *(
                self._link.send("EVAL", _RENEW, 1, _name(key), SLOT_LEASE, *each)
                for key, each in holders.items()
            )
        )

    def _add(self, charges: Sequence[Charge], calls: int, holder: str) -> asyncio.Future[Any]:
        keys = [_name(key) for key, _ in charges]
        terms: list[str | float] = []
        for _, meter in charges:
            terms += meter.kind, meter.calls, meter.seconds, meter.refill
        return self._link.send("EVAL", _ADD, len(keys), *keys, calls, holder, SLOT_LEASE, *terms)


def _name(key: bytes) -> str:
    return f"agent-reach:limit:{key.hex()}"
