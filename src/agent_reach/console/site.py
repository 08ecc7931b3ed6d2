"""The console's routes. Every page is behind `Site.serve`, which asks for a session and checks each form."""

from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

from agent_reach.api.admin import MAX_ADMIN_BODY_BYTES
from agent_reach.api.services import Services
from agent_reach.api.wire import address_of
from agent_reach.calls.trace import refusal_for
from agent_reach.console import assets
from agent_reach.console.forms import read_form
from agent_reach.console.language import LANGUAGES, Mistake
from agent_reach.console.page import Context, Done, Page
from agent_reach.console.pages import PAGES
from agent_reach.console.passes import SESSION_LIFE, Passes
from agent_reach.console.rendering import redirect, render
from agent_reach.console.visit import ROOT, Visit, local, url
from agent_reach.identity.throttle import Throttle
from agent_reach.protocol.replies import Refusal, rejected

_SMALL_FORM = 1024 * 1024
_PREFERENCES = {"language": LANGUAGES, "theme": ("auto", "light", "dark")}
_YEAR = 365 * 86400


def with_console(admin_app: FastAPI, services: Services, gateway_url: str) -> FastAPI:
    """`gateway_url` is the agents' address, for the snippets that an app's page offers."""
    site = Site(Passes(services.database), services.authenticator.throttle)

    def add(path: str, handle: Callable[[Visit], Awaitable[Response]], *methods: str) -> None:
        async def endpoint(request: Request) -> Response:
            visit = Visit(request, gateway_url)
            try:
                return await handle(visit)
            except (Refusal, Mistake) as error:
                return await render(visit, "error.html", {}, error)
            except Exception as error:  # noqa: BLE001 - the boundary at which a crashed guard denies
                refusal_for(error)
                failed = Mistake(
                    "The gateway's log says why. A change that you sent may have been made.", status=503
                )
                return await render(visit, "error.html", {}, failed)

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
    def __init__(self, passes: Passes, throttle: Throttle) -> None:
        self._passes = passes
        self._throttle = throttle

    async def serve(self, page: Page, visit: Visit) -> Response:
        if not await self._admit(visit):
            return redirect(url("sign-in", next=visit.here()))
        once: Context = {}
        error: Refusal | Mistake | None = None
        if visit.request.method == "POST":
            try:
                if (action := page.actions.get(visit.form["do"])) is None:
                    raise Mistake("The form could not be read. Reload the page, and send it again.")
                outcome = await action(visit)
            except (Refusal, Mistake) as refused:
                error = refused
            else:
                if isinstance(outcome, Done):
                    response = redirect(outcome.to or visit.here())
                    visit.set_cookie(response, "notice", outcome.notice, 60)
                    return response
                once = outcome
        visit.tenants = await visit.admin.get("tenants")
        context = await page.load(visit) | once
        if "go" in context:
            return redirect(context["go"])
        return await render(visit, page.template, context, error or context.get("error"))

    async def sign_in(self, visit: Visit) -> Response:
        onward, code, error = local(visit.query["next"]), visit.query["code"], None
        if visit.request.method == "POST":
            visit.form = await read_form(visit.request, _SMALL_FORM)
            visit.require_own_form()
            by_link = code and "token" not in visit.form
            passes = self._passes
            if secret := await (
                passes.begin_with_link(code) if by_link else passes.begin_with_token(visit.form["token"])
            ):
                response = redirect(onward)
                visit.set_cookie(response, "session", secret, SESSION_LIFE)
                return response
            await self._throttle.slowed(rejected("unauthenticated", ""), address_of(visit.request.scope))
            if by_link:
                error = Mistake("This link has been used or has expired. Sign in with a token.", status=401)
            else:
                error = Mistake("This is not the token of an enabled operator.", status=401)
        elif await self._passes.holder_of(visit.secret):
            return redirect(onward)
        response = await render(visit, "sign_in.html", {"by_link": code and not error}, error)
        if not visit.cookie("session"):
            visit.set_cookie(response, "session", visit.secret)
        return response

    async def sign_out(self, visit: Visit) -> Response:
        response = redirect(url("sign-in"))
        if await self._admit(visit):
            await self._passes.end(visit.secret)
            visit.set_cookie(response, "session", "", 0)
        return response

    async def _admit(self, visit: Visit) -> bool:
        visit.operator = await self._passes.holder_of(visit.secret)
        if visit.operator and visit.request.method == "POST":
            visit.form = await read_form(
                visit.request, MAX_ADMIN_BODY_BYTES if visit.may_change() else _SMALL_FORM
            )
            visit.require_own_form()
            # The session may have ended while the form was arriving.
            visit.operator = await self._passes.holder_of(visit.secret)
        return visit.operator is not None


async def _home(_: Visit) -> Response:
    return redirect(url())


async def _prefer(visit: Visit) -> Response:
    response = redirect(local(visit.query["next"]))
    for name, choices in _PREFERENCES.items():
        if visit.query[name] in choices:
            visit.set_cookie(response, name, visit.query[name], _YEAR)
    return response
