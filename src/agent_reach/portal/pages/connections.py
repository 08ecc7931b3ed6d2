"""Connecting a user's own account, and the list of those that are connected."""

import hmac
import secrets
import time
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from starlette.responses import Response
from yarl import URL

from agent_reach.console.language import InputError
from agent_reach.credentials import authorizing
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.grant_row import GrantContent
from agent_reach.credentials.links import Link, LinkGone
from agent_reach.credentials.personal import PersonalConfig, UserOAuthConfig
from agent_reach.credentials.way_out import on_behalf_of
from agent_reach.observe.logs import log
from agent_reach.portal.pages.home import own_session
from agent_reach.portal.request import PortalRequest, Route, Section
from agent_reach.portal.sessions import Session
from agent_reach.store.audit import Audit
from agent_reach.store.cipher import KeyNotLoaded

_TRIP_LIFE = 15 * 60
_MAX_APP_STATE = 255
# A shorter one could not be scrubbed without mangling results.
_SHORTEST, _LONGEST = 8, 8192


class _Trip(NamedTuple):
    """To the system and back. It is sealed in a cookie, so only the browser that began it can end it."""

    state: str
    verifier: str
    link_id: str
    terms: str
    # A vouching app's own, which it gets back with the code.
    app_state: str
    ends: float


async def show(request: PortalRequest) -> Response:
    link, config = await _own_link(request, request.http.path_params["link"])
    if not request.cookie("session"):
        if request.query["cookie"]:
            raise InputError("Allow cookies for this site, and open your link again.")
        # A vouched user has no session, and the form must still be tied to this browser.
        response = request.redirect(request.url("connect", link.id, state=request.query["state"], cookie="1"))
        request.set_cookie(response, "session", secrets.token_hex(16), _TRIP_LIFE)
        return response
    return await _ask(request, link, config, request.query["state"])


async def begin(request: PortalRequest) -> Response:
    link, config = await _own_link(request, request.http.path_params["link"])
    app_state = request.form["state"][:_MAX_APP_STATE]
    if not isinstance(config, UserOAuthConfig):
        value = request.form["secret"].strip()
        if not (_SHORTEST <= len(value) <= _LONGEST and value.isprintable()):
            return await _ask(request, link, config, app_state, 400)
        return await _finish(request, link, config, authorizing.typed(config, value), app_state)
    state, verifier, back = secrets.token_hex(16), secrets.token_urlsafe(48), _redirect_uri(request, link)
    trip = _Trip(state, verifier, link.id, config.terms, app_state, time.time() + _TRIP_LIFE)
    response = request.redirect(authorizing.authorization_url(config, back, state, verifier))
    sealed = request.services.cipher.seal(list(trip), f"connecting/{back}")
    request.set_cookie(response, _cookie_of(state), sealed, _TRIP_LIFE)
    return response


async def come_back(request: PortalRequest) -> Response:
    """Each credential has its own address, so that no system can have another's code sent to itself."""
    path, query, services = request.http.path_params, request.query, request.services
    back = request.url("connections", path["tenant"], path["credential"], "callback")
    try:
        trip = _Trip(
            *services.cipher.unseal(request.cookie(_cookie_of(query["state"])), f"connecting/{back}")
        )
    except (InvalidTag, ValueError, KeyNotLoaded):
        raise _not_connected(403) from None
    if not hmac.compare_digest(trip.state.encode(), query["state"].encode()) or trip.ends < time.time():
        raise _not_connected(403)
    link, config = await _own_link(request, trip.link_id)
    if not isinstance(config, UserOAuthConfig) or config.terms != trip.terms:
        raise _not_connected(409)
    about = {"tenant": link.tenant, "credential": link.credential}
    if not authorizing.is_its_issuer(config, query.get("iss")):
        log.warning("a code came with another `iss`; check the credential's `issuer`", **about)
        raise _not_connected(403)
    if not query["code"]:
        raise InputError("The system gave no access, so nothing was connected.", status=403)
    try:
        with on_behalf_of(services.credential_store.borrower_of(link.tenant, link.credential)):
            content = await authorizing.redeemed(
                config, services.off_limits, query["code"], back, trip.verifier
            )
    except CredentialError as error:
        log.warning("a user's account was not connected", cause=str(error), **about)
        raise _not_connected(502) from None
    response = await _finish(request, link, config, content, trip.app_state)
    request.set_cookie(response, _cookie_of(trip.state), "", 0)
    return response


async def _listed(request: PortalRequest, session: Session) -> dict[str, Any] | None:
    store = request.services.credential_store
    if all(tenant != session.tenant for tenant, _ in store.personal):
        return None
    return {"connections": await store.grants.of_user(session.user.key)}


async def disconnect(request: PortalRequest) -> Response:
    session, name = await own_session(request), request.form["credential"]
    grants = request.services.credential_store.grants
    if all(each["credential"] != name for each in await grants.of_user(session.user.key)):
        return request.redirect(request.url())
    audit = Audit(session.tenant, name, change="user.disconnect", actor=session.user.key)
    gone = await grants.disconnect(session.user.key, name, audit)
    return await request.render("me_disconnected.html", gone=gone)


async def _own_link(request: PortalRequest, link_id: str) -> tuple[Link, PersonalConfig]:
    """The browser is that of the link's user, unless their app is yet to say so."""
    services = request.services
    link = await services.credential_store.links.find(link_id)
    config = services.credential_store.personal.get((link.tenant, link.credential)) if link else None
    app = services.app_store.app_by_id(link.app_id) if link else None
    if link is None or config is None or app is None or services.user_store.refusal(link.user):
        raise _gone()
    if link.vouched:
        return link, config
    if (idp := services.idp_store.of_app(app)) is None:
        raise _gone()
    if (await request.signed_in(idp)).user.key != link.user.key:
        raise InputError(
            "This link was made for somebody else, so nothing was connected. Ask your own agent for a link.",
            status=403,
        )
    return link, config


async def _ask(
    request: PortalRequest, link: Link, config: PersonalConfig, app_state: str, status: int = 200
) -> Response:
    host = config.authorize_url.host if isinstance(config, UserOAuthConfig) else None
    return await request.render(
        "me_connect.html", status, link=link, config=config, host=host, state=app_state, wrong=status != 200
    )


async def _finish(
    request: PortalRequest, link: Link, config: PersonalConfig, content: GrantContent, app_state: str
) -> Response:
    links = request.services.credential_store.links
    try:
        if not link.vouched:
            await links.complete(link, content)
            return await request.render("me_connected.html", link=link, code=None)
        code = await links.hold(link, content)
    except LinkGone:
        raise _gone() from None
    if (home := config.return_urls.get(link.app)) is None:
        return await request.render("me_connected.html", link=link, code=code)
    answer = {"connection_id": link.id, "code": code} | ({"state": app_state} if app_state else {})
    return request.redirect(str(URL(str(home)).update_query(answer)))


def _redirect_uri(request: PortalRequest, link: Link) -> str:
    return request.url("connections", link.tenant, link.credential, "callback")


def _cookie_of(state: str) -> str:
    return f"connect_{state[:12]}"


def _gone() -> InputError:
    return InputError("This link was used or has expired. Ask your agent for a new one.", status=404)


def _not_connected(status: int) -> InputError:
    return InputError("Nothing was connected. Open your own link again, in this browser.", status=status)


SECTION = Section(order=30, template="me_connections_section.html", load=_listed)
ROUTES = [
    Route("GET", "/connect/{link}", show),
    Route("POST", "/connect/{link}", begin, for_guests=True),
    Route("POST", "/connections/disconnect", disconnect),
    Route("GET", "/connections/{tenant}/{credential}/callback", come_back),
]
