"""Keeps web pages away from the MCP endpoints, as the protocol demands against DNS rebinding."""

import re

from agent_reach.protocol.replies import Refusal

_LOCAL_PAGE = r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?"
# Desktop clients that are built on a browser send a scheme of their own, which no web site can have.
_DESKTOP_APP = r"(?!https?:)[a-z][a-z0-9+.-]*://\S*"
_ALLOWED = re.compile(f"{_LOCAL_PAGE}|{_DESKTOP_APP}", re.IGNORECASE)


def check_origin(origin: str | None) -> None:
    if origin is not None and not _ALLOWED.fullmatch(origin):
        raise Refusal(
            "forbidden", "A web page may not use this endpoint. Call it from a server, with no Origin header."
        )
