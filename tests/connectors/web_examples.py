import re
import time
from pathlib import Path

from agent_reach.connectors.base import CHECK, Invocation
from agent_reach.protocol.requests import Caller


def example(page, origin):
    """The first manifest of a kind's page, pointed at `origin`."""
    text = (Path(__file__).parents[2] / "docs/reference/kinds" / f"{page}.md").read_text()
    return re.sub(r"https://\w+\.example\.com", origin, re.search(r"```yaml\n(.*?)```", text, re.S)[1])


def check_invocation():
    return Invocation(CHECK, {}, Caller("shop", "a", "a"), "", "", None, time.monotonic() + 20, None)
