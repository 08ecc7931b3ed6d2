"""One request to the console: who asks, in which language, and with what."""

import hashlib
import hmac
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo

from starlette.requests import Request
from starlette.responses import Response

from agent_reach.console.admin import AdminApi
from agent_reach.console.forms import Form
from agent_reach.console.language import InputError, language_of
from agent_reach.console.sessions import new_secret
from agent_reach.identity.operators import Operator

ROOT = "/console"


def url(*segments: str, **query: Any) -> str:
    path = "/".join([ROOT, *(quote(each, safe="") for each in segments or [""])])
    wanted = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(wanted)}" if wanted else path


def local(target: str) -> str:
    """`target` if it is a page of the console, or else the first page."""
    return target if target.startswith(f"{ROOT}/") and target.isascii() and target.isprintable() else url()


class PageRequest:
    def __init__(self, http: Request, gateway_url: str) -> None:
        self.http = http
        self.gateway_url = gateway_url
        self.path: dict[str, str] = http.path_params
        self.query = Form(http.query_params)
        self.tenant = self.query.text("tenant")
        self.form = Form()
        self.operator: Operator | None = None
        self.tenants: list[dict[str, Any]] = []
        self.language = language_of(self.cookie("language"), http.headers.get("accept-language", ""))
        # Before sign-in it opens nothing, and only binds the form to this browser.
        self.secret = self.cookie("session") or new_secret()

    @property
    def admin(self) -> AdminApi:
        return AdminApi(self.http.app, self.http.scope, self.operator)

    @property
    def csrf(self) -> str:
        return hmac.new(self.secret.encode(), b"csrf", hashlib.sha256).hexdigest()

    def require_own_form(self) -> None:
        # Another port of the same host is `same-site`, and can set cookies for this one.
        foreign = self.http.headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign or not hmac.compare_digest(self.form["csrf"].encode(), self.csrf.encode()):
            raise InputError(
                "This form is out of date, or came from another site. Reload the page.", status=403
            )

    def may_change(self, tenant: str | None = None) -> bool:
        """Only for leaving out buttons that the admin API would refuse."""
        if self.operator is None:
            return False
        return (
            self.operator.holds("maintainer", tenant)
            if tenant
            else self.operator.holds_somewhere("maintainer")
        )

    @property
    def one_tenant(self) -> str | None:
        """For a page that shows one at a time."""
        return self.tenant or next((each["name"] for each in self.tenants), None)

    def here(self, **changes: Any) -> str:
        query = {name: value for name, value in (self.query | changes).items() if value}
        return quote(self.http.scope["path"]) + (f"?{urlencode(query)}" if query else "")

    @cached_property
    def zone(self) -> tzinfo:
        try:
            return ZoneInfo(self.http.cookies.get("reach-zone", "UTC"))
        except (KeyError, ValueError, OSError):
            return UTC

    def moment(self, text: str) -> float | None:
        """The Unix time of a date that was entered in the browser's zone."""
        if not text:
            return None
        try:
            entered = datetime.fromisoformat(text)
            return entered.replace(tzinfo=entered.tzinfo or self.zone).timestamp()
        except (ValueError, OverflowError):
            raise InputError("Write a time as 2030-01-31T09:00.") from None

    def cookie(self, name: str) -> str | None:
        return self.http.cookies.get(self._cookie_name(name))

    def set_cookie(self, response: Response, name: str, value: str, life: int | None = None) -> None:
        secure = self.http.scope["scheme"] == "https"
        path = "/" if secure else ROOT
        response.set_cookie(self._cookie_name(name), value, life, path=path, secure=secure, httponly=True)

    def _cookie_name(self, name: str) -> str:
        """A browser shares cookies between a host's ports, where two gateways would sign each other out."""
        port = self.http.headers.get("host", "").rpartition(":")[2]
        prefix = "__Host-" if self.http.scope["scheme"] == "https" else ""
        return f"{prefix}reach-{name}" + (f"-{port}" if port.isascii() and port.isdigit() else "")
