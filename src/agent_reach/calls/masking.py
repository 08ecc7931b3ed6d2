"""What may be shown of a call to anyone but its app: no sensitive value, and no credential.

A marked field is masked where it stands. Its value is then looked for in everything else, which may quote it.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from agent_reach.calls.context import Handler, Request, Run
from agent_reach.catalog.versions import Action
from agent_reach.credentials.scrubber import Scrubber
from agent_reach.credentials.store import CredentialStore
from agent_reach.observe import logs
from agent_reach.protocol import jsonio
from agent_reach.protocol.replies import Reply, ReplyError
from agent_reach.schema.marks import hide_all
from agent_reach.schema.secret_names import MASKED, hide_named, may_name_secret, named_in_error

# Searching costs time for each value and each character. Past this many, all other text is masked unread.
MAX_VALUES = 256
# A longer value is known by its two ends, and a text that has either is masked whole.
_LONG = 128
_END = 32
_QUOTING_PARTS = ("reason", "params_sent", "params", "repairs", "result", "warnings", "meta")
_JSON_MEMBER = re.compile(r'"([^"\\]*+)(?=\\?"\s*:\s*(?:\\?"((?:[^"\\]|\\[^"])*)|(-?[0-9][0-9.]*)))')
_COLON = re.compile(r'(?s): (?=.)|"\s*+:\s*+(?=[\[{])')
_IN_WORD = re.compile(r"(?<=\w)\w")


def is_sensitive(run: Run, answer: bytes = b"") -> bool:
    """Whether anything may need masking. `answer` is its result, as JSON."""
    return (
        run.action.sensitive
        or bool(_inherited(run))
        or may_name_secret(jsonio.dumps(run.request.sent or run.params) + answer)
    )


def _inherited(run: Run) -> tuple[str, ...]:
    """A workflow's result can hold sensitive values of its steps, which its task then lists."""
    task = run.task or run.previous
    return run.request.inherited + task.call.sensitive if task else run.request.inherited


class Masker:
    def __init__(self, credential_store: CredentialStore) -> None:
        self._scrubber = credential_store.scrubber

    def credentials(self, run: Run) -> Scrubber:
        return self._scrubber(run.caller.tenant, run.action.version.name, ())

    def of(self, run: Run, reply: Reply | None = None) -> "Mask":
        return Mask(self.credentials(run), run.action, run.request.sent, run.params, _inherited(run), reply)

    def of_request(self, request: Request, action: Action | None, reply: Reply | None = None) -> "Mask":
        """With no `action`, as before it is found and allowed, nothing says that any param is harmless."""
        credentials = self._scrubber(request.principal.app.tenant, action.version.name if action else "", ())
        return Mask(credentials, action, request.sent, {}, request.inherited, reply)

    def earlier_entry(self, entry: dict[str, Any]) -> dict[str, Any]:
        """A trace entry of release 0.1.0, which masked only what was marked."""
        found: list[Any] = []
        parts = {part: hide_named(entry[part], found, ()) for part in _QUOTING_PARTS if part in entry}
        if error := entry.get("error"):
            found += named_in_error(error["message"], error.get("details"), ())
        credentials = self._scrubber(entry["tenant"] or "", entry["connector"] or "", ())
        clean = Mask(credentials, None, None, {}, tuple(_texts(found)), None).clean
        shown = {part: clean(value) for part, value in parts.items()}
        if error:
            shown["error"] = error | {
                key: clean(error[key]) for key in ("message", "details") if key in error
            }
        # It did not say which were bound.
        sent = entry.get("params_sent")
        bound = [name for name in entry.get("params") or () if not isinstance(sent, dict) or name not in sent]
        return entry | shown | ({"bound": bound} if bound else {})

    def masked_logs(self, inner: Handler) -> Handler:
        """Keeps a call's sensitive params out of what is logged while it runs, by its connector too."""

        async def masked(run: Run) -> Reply:
            with logs.hiding(run.request.trace_id, (await run.compute(self.of, run)).clean):
                return await inner(run)

        def handle(run: Run) -> Awaitable[Reply]:
            return masked(run) if is_sensitive(run) else inner(run)

        return handle


class Mask:
    """One call's masked parts, and `clean` for whatever else may quote them."""

    def __init__(
        self,
        credentials: Scrubber,
        action: Action | None,
        sent: Any,
        params: dict[str, Any],
        inherited: tuple[str, ...],
        reply: Reply | None,
    ) -> None:
        self._reply = reply = reply or Reply("accepted")
        self.credentials = credentials
        found: list[Any] = list(inherited)
        self._sent, self._params, self._data = sent, params, reply.data
        if action is None:
            self._sent = hide_all(sent, found)
        else:
            if marks := action.input_marks:
                self._sent = marks.hide(sent, found, unchecked=True)
                self._params = marks.hide(params, found) if params else params
            if marks := action.output_marks:
                self._data = marks.hide(reply.data, found)
                found += _quoted(marks.names, reply.error) if reply.error else ()
            exempt = action.not_secrets
            self._sent, self._params, self._data = (
                hide_named(part, found, exempt) for part in (self._sent, self._params, self._data)
            )
            if reply.error:
                found += named_in_error(reply.error.message, reply.error.details, exempt)
        self._found = found

    @cached_property
    def values(self) -> tuple[str, ...]:
        """For `Request.inherited` of a call that is made from this one's params or result."""
        return tuple(dict.fromkeys(_texts(self._found)))

    @property
    def sent(self) -> Any:
        return self.clean(self._sent)

    @property
    def params(self) -> Any:
        return self.clean(self._params)

    @property
    def reply(self) -> Reply:
        reply, error = self._reply, self._reply.error
        if error:
            error = replace(error, message=self.clean(error.message), details=self.clean(error.details))
        data, warnings, meta = map(self.clean, (self._data, reply.warnings, reply.meta))
        return replace(reply, data=data, error=error, warnings=warnings, meta=meta)

    def clean(self, value: Any) -> Any:
        if not value:
            return value
        value = self.credentials.clean(value)
        if len(self.values) > MAX_VALUES:
            return _each_scalar(value, lambda _: MASKED)
        short, ends = self._scrubbers
        if ends.clean(value) is not value:
            value = _each_scalar(value, lambda text: text if ends.clean(text) is text else MASKED)
        value = short.clean(value)
        return _each_scalar(value, self._uncut) if "…" in jsonio.text(value) else value

    def knowing(self, secrets: list[Any]) -> "Mask":
        """One whose `clean` masks these as well."""
        return (
            Mask(self.credentials, None, None, {}, (*self.values, *_texts(secrets)), None)
            if secrets
            else self
        )

    def _uncut(self, text: Any) -> Any:
        """A text that was cut to size may stop in the middle of a value."""
        if not isinstance(text, str) or "…" not in text:
            return text
        kept, cut, rest = text.rpartition("…")
        start = self._scrubbers[0].begun_at(kept)
        return text if start is None else kept[:start] + MASKED + cut + rest

    @cached_property
    def _scrubbers(self) -> tuple[Scrubber, Scrubber]:
        ends = (end for text in self.values if len(text) > _LONG for end in (text[:_END], text[-_END:]))
        return Scrubber((text for text in self.values if len(text) <= _LONG), MASKED), Scrubber(ends)


def _texts(found: list[Any]) -> Iterator[str]:
    pending = list(found)
    while pending:
        value = pending.pop()
        if isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
        elif isinstance(value, str):
            if value.strip():
                yield value
            if value.lstrip()[:1] in ("{", "["):
                # Repair may read it as the object that it spells.
                with suppress(jsonio.JsonError):
                    pending.append(jsonio.loads(value))
        elif value is not None and not isinstance(value, bool):
            yield str(value).removesuffix(".0")


def _quoted(names: list[str], error: ReplyError) -> list[str]:
    """A refusal has no result, but may quote the body that would have been one."""
    if not names:
        return []
    said, marked = f"{error.message}\n{jsonio.text(error.details)}", set(names)
    in_json = [text or number for key, text, number in _JSON_MEMBER.findall(said) if key in marked]
    # In prose nothing says where the value ends.
    return in_json + list(islice(_after_names(marked, error.message), 1))


def _after_names(names: set[str], message: str) -> Iterator[str]:
    ends = {name[-_END:] for name in names}
    sizes = set(map(len, ends))
    for colon in _COLON.finditer(message):
        for start in (colon.start() - size for size in sizes if size <= colon.start()):
            end = message[start : colon.start()]
            if end in ends and (len(end) == _END or not _IN_WORD.match(message, start)):
                yield message[colon.end() :]


def _each_scalar(value: Any, change: Callable[[Any], Any]) -> Any:
    return jsonio.map_leaves(value, lambda leaf: None if leaf is None else change(leaf))
