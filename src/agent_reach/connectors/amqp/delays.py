"""RabbitMQ's delayed-message exchange keeps a message, and routes it to no queue until its time has come.

So the broker returns it as unroutable, exactly as it returns a message that it has dropped.
"""

import re
from typing import Any

from aiormq import exceptions

from agent_reach.connectors.amqp.session import AmqpSession

_MAX_DELAY = 2**32 - 1
_NO_PLUG_IN = re.compile(r"(unknown|invalid) exchange type")
# The broker compares the type first.
_SAME_TYPE = re.compile(r"inequivalent arg '(?!type')")


def asks_for_delay(headers: dict[str, Any]) -> bool:
    """With any other value, the exchange routes the message at once."""
    delay = str(headers.get("x-delay"))
    return bool(re.fullmatch(r"\+?[0-9]{1,20}", delay)) and 0 < int(delay) <= _MAX_DELAY


async def delays(session: AmqpSession, exchange: str) -> bool | None:
    """Whether the exchange keeps such a message. None if it cannot be told. It may cost the connection.

    Only a declaration tells an exchange's type. This one creates none, as it lacks `x-delayed-type`.
    """
    try:
        await session.run(
            session.channel.exchange_declare(exchange, exchange_type="x-delayed-message", durable=True)
        )
    except (OSError, exceptions.AMQPError, exceptions.ChannelInvalidStateError) as error:
        said = str(error.args)
        if _NO_PLUG_IN.search(said):
            return False
        # An exchange of another type may be bound to a delaying one.
        return True if _SAME_TYPE.search(said) else None
    return True
