"""What was typed, kept in the page itself through a refusal or a sign-in. Secrets go there only sealed."""

from contextlib import suppress
from typing import Any

from cryptography.exceptions import InvalidTag

from agent_reach.console.forms import Form
from agent_reach.console.request import PageRequest
from agent_reach.store.database import StoreUnavailable

# What every form has besides its own fields.
_COMMON_FIELDS = ("csrf", "do", "id", "nonce", "seen")


def unplaced_input(request: PageRequest) -> dict[str, str]:
    """What was typed into a form that the page no longer has, less its secrets."""
    form = request.form
    if not request.refill or (form["do"], form["id"]) in request.offered:
        return {}
    typed = {name: text for name, text in form.items() if text and name not in _COMMON_FIELDS}
    return {name: text for name, text in typed.items() if f"{name.removesuffix('.kept')}.kept" not in form}


def carry(request: PageRequest) -> str:
    """The form that was sent, for the sign-in page to hold."""
    return request.services.cipher.seal(request.form, _page(request))


def take_back(request: PageRequest) -> None:
    request.form = Form(_opened(request, request.form["carried"], _page(request)) or {})


def keep_secret(request: PageRequest, name: str, form: Form) -> str:
    return request.services.cipher.seal(form[name], _session(request)) if form[name] else ""


def open_secrets(request: PageRequest) -> None:
    """A secret's field that was left empty has what was typed before the form was refused."""
    form = request.form
    for kept in [name for name, sealed in form.items() if sealed and name.endswith(".kept")]:
        name = kept.removesuffix(".kept")
        form[name] = form[name] or _opened(request, form[kept], _session(request)) or ""


def _page(request: PageRequest) -> str:
    return f"console/carried{request.http.scope['path']}"


def _session(request: PageRequest) -> str:
    return f"console/{request.csrf}"


def _opened(request: PageRequest, sealed: str, place: str) -> Any:
    with suppress(InvalidTag, ValueError, StoreUnavailable):
        return request.services.cipher.unseal(sealed, place)
    return None
