"""The connection to Redis or Valkey: one batch at a time, in order, and never a long wait."""

import asyncio
from typing import Any

from agent_reach.observe.alerts import Alert, Alerts
from agent_reach.observe.logs import log

TIMEOUT = 1.0
_PROBE = ("SET", "agent-reach:probe", 1, "EX", 60)

Command = tuple[str | bytes | int | float, ...]


class RedisUnusable(Exception):
    """The message names the cause and the fix."""


class RedisClient:
    """From one failure until `probe` succeeds, every command is answered `None` at once."""

    def __init__(self, url: str, alerts: Alerts) -> None:
        try:
            from redis.asyncio import Redis
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff
        except ImportError:
            raise RedisUnusable("it needs the extra `redis`: install agent-reach-gateway[redis]") from None
        try:
            # With no retry, since a command that was counted must not be counted again.
            self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), protocol=2)
        except ValueError:
            raise RedisUnusable("write it as redis://host:6379/0, or with rediss:// for TLS") from None
        self._alerts = alerts
        self.up = True
        self._waiting: list[tuple[Command, asyncio.Future[Any]]] = []
        self._sending: asyncio.Task[None] | None = None

    def send(self, *command: str | bytes | int | float) -> asyncio.Future[Any]:
        """It is sent whether or not its answer is awaited."""
        answer = asyncio.get_running_loop().create_future()
        if not self.up:
            answer.set_result(None)
            return answer
        self._waiting.append((command, answer))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())
        return answer

    async def probe(self) -> None:
        """With a write, because a replica or a full server answers a ping."""
        if self.up:
            await self.send(*_PROBE)
        elif await self._exchange([_PROBE]) is not None:
            self.up = True
            log.info("Redis answers again")

    async def close(self) -> None:
        if self._sending is not None:
            await self._sending
        self.up = False
        await self._redis.aclose()

    async def _send_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            results = await self._exchange([command for command, _ in batch]) if self.up else None
            for (_, answer), result in zip(batch, results or [None] * len(batch), strict=True):
                if not answer.done():
                    answer.set_result(result)

    async def _exchange(self, commands: list[Command]) -> list[Any] | None:
        try:
            async with asyncio.timeout(TIMEOUT), self._redis.pipeline(transaction=False) as pipeline:
                for command in commands:
                    pipeline.execute_command(*command)
                return await pipeline.execute()
        except Exception as error:  # noqa: BLE001 - whatever Redis does, calls go on without it
            if self.up:
                self.up = False
                cause = type(error).__name__
                message = (
                    f"Redis is not usable ({cause}), so each node keeps limits and nonces by itself. "
                    "Check the server at AGENT_REACH_REDIS_URL."
                )
                log.error(message)
                self._alerts.note(Alert("redis_down", None, "redis", message))
            return None
