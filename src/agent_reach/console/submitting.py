"""What every form gets: it acts once, on what was on screen, and says what happened."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agent_reach.console.kept_input import open_secrets
from agent_reach.console.language import InputError
from agent_reach.console.mistakes import MISTAKES
from agent_reach.console.page import Action, Context, Done
from agent_reach.console.request import PageRequest
from agent_reach.console.sent_forms import SentForms
from agent_reach.store.audit import noting_changes
from agent_reach.store.database import CommitInDoubt, StoreUnavailable
from agent_reach.store.revision import unless_changed_since

# Seconds for which an answer shows what is shown only once.
_ONCE_LIFE = 120

_UNCHANGED = Done("Nothing was changed.")
_IN_DOUBT = Done("This may or may not have been done. Look before you send it again.")
_SHOWN_BEFORE = Done("This form was sent before, and was not acted on again.")


@dataclass(frozen=True, slots=True)
class Answer:
    """What a form's sender is told."""

    text: str = ""
    tone: str = "plain"
    values: dict[str, Any] = field(default_factory=dict)
    once: Context = field(default_factory=dict)
    # With none, the answer is shown under the form as it was typed.
    to: str | None = None
    more: list[str] = field(default_factory=list)


class OutOfDate(InputError):
    """`changes` has, for each field, what the form showed and what is stored now."""

    def __init__(self, changes: dict[str, tuple[str, str]]) -> None:
        super().__init__(_OUT_OF_DATE.text, status=409)
        self.changes = changes


_OUT_OF_DATE = InputError(
    "Somebody changed this after you opened it. Nothing was saved. Check it, and send it again."
)


async def answer_to(forms: SentForms, key: str) -> Answer | None:
    if (found := await forms.answer(key)) is None:
        return None
    stored, age = found
    if stored["once"] and age > _ONCE_LIFE:
        return Answer(_SHOWN_BEFORE.text, "warn", to=stored["to"])
    return Answer(**stored)


async def submit(
    forms: SentForms, request: PageRequest, action: Action, rehearse: Callable[[], Awaitable[object]]
) -> Answer:
    """`rehearse` renders the page as it is now. Raises one of `MISTAKES` if nothing was done."""
    request.actor.scope(action.runs.role)
    if request.tenant and request.form.text("tenant") not in (None, request.tenant):
        raise InputError(
            "This form is for another tenant than the one on screen. Reload the page.", status=409
        )
    if request.form.get("tenant") == "":
        raise InputError("Choose a tenant.", field="tenant")
    key = request.form_key = request.fingerprint()
    if not await forms.claim(key):
        return await answer_to(forms, key) or Answer(_IN_DOUBT.text, "warn")
    with noting_changes() as changes:
        try:
            outcome = await _act(request, action, rehearse)
        except MISTAKES:
            await forms.release(key)
            raise
        except Exception as error:
            # With no change noted, none can have been committed.
            certain = not changes and not isinstance(error, CommitInDoubt)
            with suppress(StoreUnavailable):
                await (forms.release(key) if certain else forms.keep(key, Answer(_IN_DOUBT.text, "warn")))
            raise
    answer = _answer(outcome, any(changes), request)
    # It has acted, so it must be answered even if the database has just gone.
    with suppress(StoreUnavailable):
        await (forms.keep(key, answer) if changes or answer.to else forms.release(key))
        return answer
    return replace(answer, to=None)


async def _act(
    request: PageRequest, action: Action, rehearse: Callable[[], Awaitable[object]]
) -> Done | Context:
    open_secrets(request)
    if "seen" not in request.form:
        return await action.handle(request)
    # Its commit checks that nothing came between this look and the change.
    with unless_changed_since(request.services.revision.loaded):
        await rehearse()
        _require_current(request)
        return await action.handle(request)


def _require_current(request: PageRequest) -> None:
    form = request.form
    if (shown := request.offered.get((form["do"], form["id"]))) is None:
        raise InputError("This is no longer on offer, as things have changed. Nothing was done.", status=409)
    if not isinstance(seen := form.json("seen"), dict):
        raise InputError("The form could not be read. Reload the page, and send it again.")
    changes = {
        name: (str(seen.get(name, "")), now) for name, now in shown.items() if seen.get(name, "") != now
    }
    for name, (before, now) in changes.items():
        # Sent again, the form must not undo the other change in a field that was left alone.
        if form[name] == before:
            form[name] = now
    if changes:
        raise OutOfDate(changes)


def _answer(outcome: Done | Context, changed: bool, request: PageRequest) -> Answer:
    if not isinstance(outcome, Done):
        return Answer(once=outcome)
    to = outcome.to or request.here()
    if outcome.tone == "good" and not changed:
        return Answer(_UNCHANGED.text, to=to)
    return Answer(outcome.text, outcome.tone, outcome.values, outcome.once, to, outcome.more)
