"""What each port serves. The admin API, the console and the portal are loaded when first asked for."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from agent_reach.api.gateway import gateway_app
from agent_reach.api.services import Services


def agents_site(services: Services) -> ASGIApp:
    def load_portal() -> ASGIApp:
        from agent_reach.portal.site import portal_app

        return portal_app(services)

    gateway, portal = gateway_app(services), _at_first_use(load_portal)

    def site(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return (portal if scope["path"][:4] in ("/me", "/me/") else gateway)(scope, receive, send)

    return site


def admin_site(services: Services) -> ASGIApp:
    def load_api() -> ASGIApp:
        from agent_reach.api.admin.routes import admin_app

        return admin_app(services)

    def load_console() -> ASGIApp:
        from agent_reach.api.admin.routes import admin_app
        from agent_reach.console.site import with_console

        return with_console(admin_app(services), services, services.public_url)

    api, console = _at_first_use(load_api), _at_first_use(load_console)

    def site(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        is_console = scope["path"] == "/" or scope["path"].startswith("/console")
        return (console if is_console else api)(scope, receive, send)

    return site


def _at_first_use(load: Callable[[], ASGIApp]) -> ASGIApp:
    """`load` runs on a thread, so that calls go on meanwhile. If it fails, the next request tries again."""
    loaded: ASGIApp | None = None
    loading = asyncio.Lock()

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal loaded
        if loaded is None:
            async with loading:
                loaded = loaded or await asyncio.to_thread(load)
        await loaded(scope, receive, send)

    return app
