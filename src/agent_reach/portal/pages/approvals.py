"""A held call's page for its approvers, and their lists. Only a form of that page decides."""

from typing import Any

from starlette.responses import Response

from agent_reach.api.admin.operations.approvals import asked
from agent_reach.api.downloads import download
from agent_reach.approvals import votes
from agent_reach.approvals.voters import Voter, label_of, may_give, own_vote
from agent_reach.console.language import InputError
from agent_reach.ledger.task import CALLER, TaskRecord
from agent_reach.portal.pages.home import own_session
from agent_reach.portal.request import Detour, PortalRequest, Route, Section
from agent_reach.portal.sessions import Session
from agent_reach.protocol.replies import Refusal
from agent_reach.store.audit import acting

_ROWS = 20
_DECIDED_ROWS = 10
_MAX_REASON = 1000


async def show(request: PortalRequest) -> Response:
    return await _page(request, *await _theirs(request))


async def decide(request: PortalRequest) -> Response:
    """It ends on the same call's page, so a second click finds no other call's button."""
    (task, voter), form, approvals = await _theirs(request), request.form, request.services.approvals
    verdict, reason = form["verdict"], form.text("reason")
    if verdict not in ("approve", "reject", "reveal") or not form["attempt"].isdecimal():
        raise InputError("The form could not be read. Reload the page, and send it again.")
    if form["attempt"] != str(task.attempt):
        return await _page(request, task, voter, 409, problem="anew")
    if len(reason or "") > _MAX_REASON:
        return await _page(request, task, voter, 400, problem="long")
    try:
        with acting(voter.key, f"approval.{verdict}"):
            if verdict == "reveal":
                params = await approvals.reveal(task)
                files = await request.services.task_files.listed(task, reveal=True)
                return await _page(request, task, voter, revealed={"params": params, "files": files})
            await approvals.decide(task, voter, reason, approve=verdict == "approve")
            after = await request.services.ledger.by_id(task.id)
            if after and not may_give(after.call, voter):
                # The policy now asks somebody else, whose page it has become.
                return request.redirect(request.url("approvals"))
    except Refusal as refusal:
        if refusal.reply.error is None or refusal.reply.error.code != "conflict":
            raise
        now = await request.services.ledger.by_id(task.id) or task
        earlier = own_vote(await approvals.votes_on(task), voter)
        if earlier is None or earlier.approve != (verdict == "approve"):
            return await _page(request, now, voter, 409, problem="undecided")
    return request.redirect(request.url("approvals", task.id))


async def file(request: PortalRequest) -> Response:
    (task, voter), services = await _theirs(request), request.services
    gone = InputError("This file cannot be opened.", status=404)
    if task.state != "AWAITING_APPROVAL":
        raise gone
    try:
        with acting(voter.key, "approval.download"):
            found = await services.task_files.open(task, request.http.path_params["file"], may_reveal=True)
        return await download(
            services.file_store, found, lambda: not services.user_store.is_disabled(voter.key)
        )
    except Refusal:
        raise gone from None


async def listing(request: PortalRequest) -> Response:
    lists = await _lists(request, await own_session(request), request.query["after"])
    return await request.render("me_approvals.html", **lists)


async def section(request: PortalRequest, session: Session) -> dict[str, Any] | None:
    lists = await _lists(request, session, "")
    return lists if any(lists.values()) else None


async def _lists(request: PortalRequest, session: Session, after: str) -> dict[str, Any]:
    services, voter = request.services, Voter.of(session.user)
    salt, after = services.ledger.codec.salt, after if after.isalnum() else ""
    ids = await votes.awaiting(services.database, salt, session.tenant, session.user, after, _ROWS + 1)
    waiting = []
    for task_id in ids[:_ROWS]:
        task = await services.ledger.by_id(task_id)
        if task and may_give(task.call, voter):
            about = {
                "id": task.id,
                "action": task.action,
                "app": task.call.app,
                "expires_at": task.expires_at,
            }
            waiting.append(about | {"user": task.call.user and label_of(task.call.user)})
    decided = [] if after else await votes.cast_by(services.database, voter.key, _DECIDED_ROWS)
    return {"waiting": waiting, "after": ids[_ROWS - 1] if ids[_ROWS:] else None, "decided": decided}


async def _theirs(request: PortalRequest) -> tuple[TaskRecord, Voter]:
    """Whoever may not decide on it gets what they would for a task that does not exist."""
    task_id = request.http.path_params["task"]
    task = await request.services.ledger.by_id(task_id) if task_id.isalnum() else None
    nothing = InputError(
        "There is nothing here for you to decide. The link may be old, or meant for somebody else.",
        status=404,
    )
    if task is None:
        raise nothing
    call = task.call
    issuers = {each.issuer for each in call.approvals}
    if call.user and any(CALLER in each.approvers for each in call.approvals):
        issuers.add(call.user.issuer)
    every = request.services.idp_store.all()
    idps = [each for each in every if each.tenant == task.tenant and each.config.issuer in issuers]
    if not idps:
        raise nothing
    is_signed_in = request.session is not None and request.session.idp in idps
    if chosen := [each for each in idps if each.name == request.query["idp"]]:
        idps = chosen
    elif len(idps) > 1 and not is_signed_in and request.http.method == "GET":
        raise Detour(await request.render("me_approval_idps.html", task_id=task.id, idps=idps))
    voter = Voter.of((await request.signed_in(*idps)).user)
    if not may_give(call, voter):
        raise nothing
    return task, voter


async def _page(
    request: PortalRequest, task: TaskRecord, voter: Voter, status: int = 200, **more: Any
) -> Response:
    services, held = request.services, task.state == "AWAITING_APPROVAL"
    if held:
        vote = own_vote(await services.approvals.votes_on(task), voter)
    else:
        vote = next(
            (each for *_, each in await votes.cast_by(services.database, voter.key, 1, task.id)), None
        )
    action = await services.catalog.action_of(task.version_id, task.action)
    return await request.render(
        "me_approval.html",
        status,
        task=await asked(services, task),
        description=action.spec.description,
        held=held,
        vote=vote,
        denied=task.code == "denied",
        held_anew=bool(task.call.approved),
        is_own=task.call.user is not None and task.call.user.key == voter.key,
        **more,
    )


ROUTES = [
    Route("GET", "/approvals", listing),
    Route("GET", "/approvals/{task}", show),
    Route("POST", "/approvals/{task}", decide),
    Route("GET", "/approvals/{task}/files/{file}", file),
]
SECTION = Section(10, "me_approvals_section.html", section)
