"""The origins to which an app's callbacks may go."""

from yarl import URL


def origin_of(address: str) -> str:
    """`scheme://host:port`, spelt in one way only. Raises ValueError."""
    try:
        url = URL(address)
        if url.scheme in ("http", "https") and url.raw_host and not url.user and address.isprintable():
            return f"{url.scheme}://{url.host_subcomponent}:{url.port}"
    except ValueError:
        pass
    raise ValueError("must be an http or https address with no user in it, such as https://agent.example.com")
