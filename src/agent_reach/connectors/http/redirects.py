"""Where a redirect leads, if it is one that may be followed."""

from typing import NamedTuple

from yarl import URL

from agent_reach.net.client import Response

REDIRECTS = frozenset((301, 302, 303, 307, 308))
MAX_REDIRECTS = 5


class Redirect(NamedTuple):
    method: str
    url: URL
    keeps_body: bool


def redirect_of(response: Response, *, has_body: bool) -> Redirect | None:
    location = response.headers.get("Location")
    if response.status not in REDIRECTS or not location:
        return None
    try:
        # A signed download address must stay as it is, to the byte.
        exact = location.isascii() and location.isprintable() and " " not in location
        url = response.url.join(URL(location, encoded=exact)).with_fragment(None)
        # It must not step down from https, and a user in it would be sent as a login.
        if url.scheme not in ("https", response.url.scheme) or not (url.raw_host and url.port):
            return None
        url = url.with_user(None).with_host(url.raw_host)
    except ValueError:
        return None
    if response.status in (307, 308):
        return Redirect(response.method, url, has_body)
    return Redirect("HEAD" if response.method == "HEAD" else "GET", url, False)
