"""From a template and its context to a response."""

import asyncio
from datetime import datetime
from functools import partial
from typing import Any

from jinja2 import ChainableUndefined, Environment, PackageLoader
from starlette.responses import HTMLResponse, Response

from agent_reach import __version__
from agent_reach.console import assets, figures
from agent_reach.console.language import CHINESE, InputError, translate
from agent_reach.console.page import Context
from agent_reach.console.request import PageRequest, url
from agent_reach.console.words import HEADLINES, TONES, WORDS
from agent_reach.protocol.replies import Refusal, http_status

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}

TEMPLATES = Environment(
    loader=PackageLoader("agent_reach.console"),
    autoescape=True,
    undefined=ChainableUndefined,
    finalize=lambda value: "" if value is None else value,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"url": url, "asset": assets.url_of, "version": __version__, "tones": TONES}
TEMPLATES.filters |= {
    "pretty": partial(figures.as_json, indent=2),
    "compact": figures.as_json,
    "as_choices": lambda names: [(name, name) for name in names],
    "number": figures.number,
    "percent": figures.percent,
    "ms": figures.duration,
    "seconds": figures.seconds,
    "size": figures.size,
}


async def render(
    request: PageRequest, template: str, context: Context, error: Refusal | InputError | None = None
) -> Response:
    say = partial(translate, request.language)
    status, problem = _problem(request, error) if error else (200, None)
    notice = request.cookie("notice")
    common = {
        "request": request,
        "_": say,
        "word": lambda code: say(WORDS[code]) if code in WORDS else code,
        "clock": lambda at, form="%Y-%m-%d %H:%M:%S": datetime.fromtimestamp(at, request.zone).strftime(form),
        "problem": problem,
        "refused": lambda verb, id="": bool(error) and (request.form["do"], request.form["id"]) == (verb, id),
        "notice": say(notice) if notice and notice in CHINESE else None,
    }
    # In a thread, so that a long page does not hold up the calls that this process serves.
    text = await asyncio.to_thread(lambda: TEMPLATES.get_template(template).render(common | context))
    response = HTMLResponse(text, status, _HEADERS)
    if notice:
        request.set_cookie(response, "notice", "", 0)
    return response


def redirect(to: str) -> Response:
    return Response(status_code=303, headers=_HEADERS | {"Location": to})


def _problem(request: PageRequest, error: Refusal | InputError) -> tuple[int, dict[str, Any]]:
    if isinstance(error, InputError):
        status, message = error.status, translate(request.language, error.text, **error.values)
    else:
        status, message = http_status(error.reply), str(error)
    return status, {"headline": translate(request.language, HEADLINES[status]), "message": message}
