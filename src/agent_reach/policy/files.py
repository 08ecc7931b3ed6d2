"""A policy as a file: reading one, and saying on which line a problem is."""

import re
from typing import Any

from agent_reach.manifest.documents import read_document
from agent_reach.manifest.errors import InvalidConnector
from agent_reach.manifest.loading import locator, validated
from agent_reach.policy.document import PolicyDocument


def read_policy(text: str, filename: str) -> PolicyDocument:
    """Raises `InvalidConnector`."""
    if all(
        line.strip()[:1] in ("", "#") or line.strip() == "---" for line in text.lstrip("\ufeff").splitlines()
    ):
        return PolicyDocument()
    document = read_document(text, filename)

    def named(place: re.Match[str]) -> str:
        rule = document["rules"][int(place[1])]
        name = rule.get("name") if isinstance(rule, dict) else None
        return f": rule {name}{': ' if place[2] else ''}" if isinstance(name, str) else place[0]

    try:
        return validated(PolicyDocument, document, locator(text, filename))
    except InvalidConnector as error:
        problems = (re.sub(r": rules\[(\d+)\](\.?)", named, each, count=1) for each in error.problems)
        raise InvalidConnector(*problems) from None


def with_lines(details: Any, text: str, filename: str) -> str | None:
    """The problems in the `details` of a policy's refusal, each behind its `file:line`."""
    problems = details.get("mistakes", ()) if isinstance(details, dict) else ()
    locate = locator(text, filename)
    return "\n".join(f"{locate(each['path'])}: {each['message']}" for each in problems) or None
