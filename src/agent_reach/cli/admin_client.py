"""The commands' client of the admin API."""

import json
import os
from typing import Any
from urllib.parse import quote

from agent_reach.cli.output import CommandError
from agent_reach.server.home import Home


class AdminClient:
    def __init__(self, url: str, token: str) -> None:
        self._url = url.rstrip("/")
        self._token = token

    @classmethod
    def find(cls) -> "AdminClient":
        """The gateway that the environment names, or else the one running in the home folder."""
        home = Home()
        url = os.environ.get("AGENT_REACH_ADMIN_URL") or (home.addresses() or {}).get("admin_url")
        if not url:
            raise CommandError(
                f"No gateway is running in {home.path}. Start one with `agent-reach serve`, "
                "or set AGENT_REACH_ADMIN_URL and AGENT_REACH_ADMIN_TOKEN."
            )
        try:
            token = os.environ.get("AGENT_REACH_ADMIN_TOKEN") or home.admin_token.read_text(
                encoding="utf-8-sig"
            )
        except OSError:
            raise CommandError(f"{home.admin_token} cannot be read. Set AGENT_REACH_ADMIN_TOKEN.") from None
        return cls(url, token.strip())

    def get(self, *path: str, **query: Any) -> Any:
        return self.request("GET", path, None, query)

    def post(self, *path: str, body: Any = None, **query: Any) -> Any:
        return self.request("POST", path, body, query)

    def request(self, method: str, path: tuple[str, ...], body: Any, query: dict[str, Any]) -> Any:
        """The answer's JSON. A refusal raises `CommandError`."""
        import httpx  # Here, so that `--help` is quick.

        segments = "/".join(quote(segment, safe="", errors="replace") for segment in path)
        try:
            response = httpx.request(
                method,
                f"{self._url}/admin/v1/{segments}",
                params={name: value for name, value in query.items() if value is not None},
                content=None if body is None else json.dumps(body),
                headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
                timeout=httpx.Timeout(10, read=None),
                # A proxy from the environment cannot reach this machine's loopback.
                trust_env=httpx.URL(self._url).host not in ("127.0.0.1", "::1", "localhost"),
            )
            answer = response.json()
        except (
            httpx.ConnectError,
            httpx.ConnectTimeout,
            httpx.InvalidURL,
            httpx.UnsupportedProtocol,
        ) as error:
            raise CommandError(
                f"No gateway answers at {self._url} ({error}). Start one with `agent-reach serve`, "
                "or correct AGENT_REACH_ADMIN_URL."
            ) from None
        except (httpx.HTTPError, ValueError) as error:
            raise CommandError(
                f"No usable answer came from {self._url} ({type(error).__name__}). The command may have "
                "taken effect, so check before you repeat it."
            ) from None
        if response.is_error:
            try:
                raise CommandError(answer["error"]["message"], answer)
            except (KeyError, TypeError):
                raise CommandError(
                    f"{self._url} answered {response.status_code}. Is it the admin port?"
                ) from None
        return answer
