"""The console's routes. Every page is behind `Site.serve`, which asks for a session and checks each form."""

from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from agent_reach.api.admin.routes import MAX_ADMIN_BODY_BYTES
from agent_reach.api.services import Services
from agent_reach.api.wire import address_of
from agent_reach.calls.tracing import refusal_for
from agent_reach.console import assets
from agent_reach.console.forms import read_form
from agent_reach.console.language import LANGUAGES, InputError
from agent_reach.console.page import Context, Done, Page
from agent_reach.console.pages import PAGES
from agent_reach.console.rendering import redirect, render
from agent_reach.console.request import ROOT, PageRequest, local, url
from agent_reach.console.sessions import SESSION_LIFE, ConsoleSessions
from agent_reach.identity.throttle import Throttle
from agent_reach.protocol.replies import Refusal, rejected

_SMALL_FORM = 1024 * 1024
_PREFERENCES = {"language": LANGUAGES, "theme": ("auto", "light", "dark")}
_YEAR = 365 * 86400


def with_console(admin_app: FastAPI, services: Services, gateway_url: str) -> FastAPI:
    """`gateway_url` is the agents' address, for the snippets that an app's page offers."""
    site = Site(ConsoleSessions(services.database), services.authenticator.throttle)

    def add(path: str, handle: Callable[[PageRequest], Awaitable[Response]], *methods: str) -> None:
        async def endpoint(http: Request) -> Response:
            request = PageRequest(http, gateway_url)
            try:
                return await handle(request)
            except (Refusal, InputError) as error:
                return await render(request, "error.html", {}, error)
            except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
                refusal_for(error)
                failed = InputError(
                    "The gateway's log says why. A change that you sent may have been made.", status=503
                )
                return await render(request, "error.html", {}, failed)

        admin_app.router.add_route(path, endpoint, list(methods), include_in_schema=False)

    admin_app.router.add_route(f"{ROOT}/static/{{name}}", assets.serve, include_in_schema=False)
    add("/", _home, "GET")
    add(ROOT, _home, "GET")
    add(f"{ROOT}/prefer", _prefer, "GET")
    add(f"{ROOT}/sign-in", site.sign_in, "GET", "POST")
    add(f"{ROOT}/sign-out", site.sign_out, "POST")
    for page in PAGES:
        add(ROOT + page.path, partial(site.serve, page), "GET", *(["POST"] if page.actions else []))
    return admin_app


class Site:
    def __init__(self, sessions: ConsoleSessions, throttle: Throttle) -> None:
        self._sessions = sessions
        self._throttle = throttle

    async def serve(self, page: Page, request: PageRequest) -> Response:
        if not await self._admit(request):
            return redirect(url("sign-in", next=request.here()))
        once: Context = {}
        error: Refusal | InputError | None = None
        if request.http.method == "POST":
            try:
                if (action := page.actions.get(request.form["do"])) is None:
                    raise InputError("The form could not be read. Reload the page, and send it again.")
                outcome = await action(request)
            except (Refusal, InputError) as refused:
                error = refused
            else:
                if isinstance(outcome, Done):
                    response = redirect(outcome.to or request.here())
                    request.set_cookie(response, "notice", outcome.notice, 60)
                    return response
                once = outcome
        request.tenants = await request.admin.get("tenants")
        context = await page.load(request) | once
        if "go" in context:
            return redirect(context["go"])
        return await render(request, page.template, context, error or context.get("error"))

    async def sign_in(self, request: PageRequest) -> Response:
        onward, code, error = local(request.query["next"]), request.query["code"], None
        if request.http.method == "POST":
            request.form = await read_form(request.http, _SMALL_FORM)
            request.require_own_form()
            by_link = code and "token" not in request.form
            sessions = self._sessions
            if secret := await (
                sessions.begin_with_link(code)
                if by_link
                else sessions.begin_with_token(request.form["token"])
            ):
                response = redirect(onward)
                request.set_cookie(response, "session", secret, SESSION_LIFE)
                return response
            await self._throttle.slowed(rejected("unauthenticated", ""), address_of(request.http.scope))
            if by_link:
                error = InputError(
                    "This link has been used or has expired. Sign in with a token.", status=401
                )
            else:
                error = InputError("This is not the token of an enabled operator.", status=401)
        elif await self._sessions.holder_of(request.secret):
            return redirect(onward)
        response = await render(request, "sign_in.html", {"by_link": code and not error}, error)
        if not request.cookie("session"):
            request.set_cookie(response, "session", request.secret)
        return response

    async def sign_out(self, request: PageRequest) -> Response:
        response = redirect(url("sign-in"))
        if await self._admit(request):
            await self._sessions.end(request.secret)
            request.set_cookie(response, "session", "", 0)
        return response

    async def _admit(self, request: PageRequest) -> bool:
        request.operator = await self._sessions.holder_of(request.secret)
        if request.operator and request.http.method == "POST":
            request.form = await read_form(
                request.http, MAX_ADMIN_BODY_BYTES if request.may_change() else _SMALL_FORM
            )
            request.require_own_form()
            # The session may have ended while the form was arriving.
            request.operator = await self._sessions.holder_of(request.secret)
        return request.operator is not None


async def _home(_: PageRequest) -> Response:
    return redirect(url())


async def _prefer(request: PageRequest) -> Response:
    response = redirect(local(request.query["next"]))
    for name, choices in _PREFERENCES.items():
        if request.query[name] in choices:
            request.set_cookie(response, name, request.query[name], _YEAR)
    return response
