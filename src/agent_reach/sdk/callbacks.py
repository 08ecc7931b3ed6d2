"""Checking that a callback came from the gateway."""

from collections.abc import Mapping

import msgspec
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook, WebhookVerificationError

from agent_reach.protocol.replies import Task
from agent_reach.sdk import numbers
from agent_reach.sdk.errors import InvalidCallback


def verify_callback(body: bytes | str, headers: Mapping[str, str], webhook_secret: str) -> Task:
    """The task in a callback, given the request's raw body and its headers. Raises `InvalidCallback`.

    A callback can arrive more than once, always with the same `webhook-id` header.
    """
    if not isinstance(body, bytes | bytearray | str):
        raise InvalidCallback("The signature covers the exact bytes. Pass the raw body, not parsed JSON.")
    try:
        webhook = Webhook((webhook_secret or "").strip())
    except (EmptyWebhookSecretError, ValueError):
        raise InvalidCallback(
            "webhook_secret is unusable. Pass the app's, which starts with whsec_."
        ) from None
    try:
        webhook.verify(body, dict(headers.items()), json_parse=False)
    except (WebhookVerificationError, UnicodeError) as error:
        raise InvalidCallback(
            f"The callback is not proven to be the gateway's ({error}). If it is, check webhook_secret, "
            "this machine's clock, and that the body is unchanged."
        ) from None
    try:
        return msgspec.convert(numbers.loads(body), Task)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InvalidCallback(f"The body is signed, but is not a task ({error}).") from None
