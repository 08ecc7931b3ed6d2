"""`connector dev` and `draft`."""

import signal
import sys
import threading
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.admin_client import AdminRequest, run
from agent_reach.cli.connectors import NewOrigin, connector, upload
from agent_reach.cli.options import AnyTenant, Tenant, group, read_text
from agent_reach.cli.output import AsJson, CommandError, emit, printable, table
from agent_reach.cli.paging import Paging, paged, show_page
from agent_reach.cli.saves import LOOK, Saves
from agent_reach.protocol import jsonio

draft_commands = group("draft", "Drafts: what `connector dev` is serving.")

_FOLLOW = 0.3
_RENEW = 2.0
_RETRY = 1.0
# The gateway did not answer, or could not.
_AWAY = ("command_failed", "unavailable")
_REMEMBERED_CALLS = 5000
_MAX_SHOWN = 2000


@connector.command()
def dev(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON manifest, or a Python file.")],
    tenant: Tenant,
    app: Annotated[list[str] | None, typer.Option(help="An app that gets the draft. Repeatable.")] = None,
    new_origin: NewOrigin = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object for each event.")] = False,
) -> None:
    """Serve each save of a file to these apps and to your `call`, with no version, and print each call."""
    read_text(file)
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name), signal.default_int_handler)
    session = _Session(file, tenant, app or [], new_origin, as_json)
    try:
        with suppress(KeyboardInterrupt):
            session.serve()
    finally:
        session.end()


@draft_commands.command("list")
@paged
def list_drafts(paging: Paging, tenant: AnyTenant = None, as_json: AsJson = False) -> None:
    """List the drafts that `connector dev` is serving."""
    columns = ("tenant", "name", "author", "apps", "started_at", "draft_id")
    request = AdminRequest("draft.list", tenant=tenant)
    show_page(request, paging, as_json, table(*columns, empty="No draft is being served."))


@draft_commands.command("end")
def end_draft(
    draft_id: Annotated[str, typer.Argument(help="Its id, from `draft list`.")], as_json: AsJson = False
) -> None:
    """End a draft that somebody left running. Its apps get the released version again."""
    emit(run("draft.end", draft_id=draft_id), as_json, lambda _: print("The draft has ended."))


class _Session:
    def __init__(self, file: Path, tenant: str, apps: list[str], new_origin: bool, as_json: bool) -> None:
        self._file, self._tenant, self._apps = file, tenant, apps
        self._new_origin, self._as_json = new_origin, as_json
        # The gateway's answer to the last good save, and that save.
        self._served: dict[str, Any] | None = None
        self._good: dict[str, Any] = {}
        # A save that the gateway has yet to answer.
        self._unsent: dict[str, Any] | None = None
        # On the wall clock, which goes on while a laptop sleeps.
        self._renewed_at = 0.0
        self._lost: CommandError | None = None
        self._away = False
        self._printed: dict[str, None] = {}

    def serve(self) -> None:
        saves = Saves(self._file)
        self._read()
        self._send()
        # In a thread, since a save that asks its system for actions may take longer than the lease.
        threading.Thread(target=self._keep_renewing, daemon=True).start()
        due = 0.0
        while True:
            time.sleep(LOOK)
            if saves.is_due(time.monotonic()):
                self._read()
            elif time.monotonic() < due:
                continue
            self._turn()
            due = time.monotonic() + (_RETRY if self._away else _FOLLOW)

    def end(self) -> None:
        if (served := self._served) is None:
            return
        self._served = None
        try:
            run("draft.end", draft_id=served["draft_id"])
        except CommandError as error:
            if _code(error) != "not_found":
                self._say("ended", f"The draft will end by itself within {served['lease']:g} s. {error}")
            return
        with suppress(CommandError):
            self._print_calls(served)
        self._say("ended", "The draft has ended. To keep it, use `connector register`.")

    def _turn(self) -> None:
        try:
            if self._lost:
                self._start_again(self._lost)
            self._send()
            if self._served:
                self._print_calls(self._served)
            self._away = False
        except CommandError as error:
            if _code(error) not in _AWAY:
                raise
            if not self._away:
                self._say("waiting", f"Waiting for the gateway. {error}")
            self._away = True

    def _start_again(self, lost: CommandError) -> None:
        """Only after a lapse. A draft that somebody ended stays so."""
        assert self._served is not None
        if _code(lost) != "not_found" or time.time() - self._renewed_at < self._served["lease"] - _RENEW:
            raise lost
        self._save(self._good, None)
        self._lost = None

    def _read(self) -> None:
        try:
            found = upload(self._file, self._tenant)
        except CommandError as error:
            self._unsent = None
            self._refused(error)
        else:
            self._unsent = {key: found[key] for key in ("filename", "text")}

    def _send(self) -> None:
        if self._unsent is None:
            return
        try:
            self._save(self._unsent, self._served["draft_id"] if self._served else None)
        except CommandError as error:
            code = _code(error)
            if code in _AWAY or (self._served is None and code != "invalid_request"):
                raise
            if code == "not_found":
                self._lost = error
                return
            self._refused(error)
        self._unsent = None

    def _save(self, file: dict[str, Any], draft_id: str | None) -> None:
        body = file | {"allow_new_origin": self._new_origin}
        if draft_id:
            served = run("draft.save", draft_id=draft_id, body=body)
        else:
            served = run("draft.start", body=body | {"tenant": self._tenant, "apps": self._apps})
        self._served, self._good, self._renewed_at = served, file, time.time()
        lines = [
            f"Serving a draft of {each['name']} to {', '.join([*each['apps'], '`call`'])}: {_actions(each)}"
            for each in served["connectors"]
        ]
        self._say("served", "\n".join(lines + [f"Warning: {each}" for each in served["warnings"]]), **served)

    def _refused(self, error: CommandError) -> None:
        then = (
            "The last good save goes on serving." if self._served else "Nothing is served until you mend it."
        )
        self._say("mistake", f"{error}\n{then}", error=error.document["error"])

    def _keep_renewing(self) -> None:
        while True:
            time.sleep(_RENEW)
            if (served := self._served) is None or self._lost:
                continue
            try:
                run("draft.renew", draft_id=served["draft_id"])
                self._renewed_at = time.time()
            except CommandError as error:
                if _code(error) not in _AWAY and served is self._served:
                    self._lost = error

    def _print_calls(self, served: dict[str, Any]) -> None:
        calls = [call for each in served["connectors"] for call in self._new_calls(each)]
        for call in sorted(calls, key=lambda each: each["id"]):
            if call["error"] and call["attempts"]:
                whole = run("trace.show", trace_id=call["trace_id"])["calls"]
                call = next((each for each in whole if each["id"] == call["id"]), call)
            self._printed[call["id"]] = None
            self._say("call", "\n".join(_lines_of(call)), call=call)
        for old in list(self._printed)[:-_REMEMBERED_CALLS]:
            del self._printed[old]

    def _new_calls(self, draft: dict[str, Any]) -> list[dict[str, Any]]:
        """A whole page is read, since another worker may store an earlier call later."""
        name, version, since, after = draft["name"], draft["version"], draft["started_at"], None
        request = AdminRequest(
            "trace.list", tenant=self._tenant, connector=name, version=version, since=since
        )
        found: list[dict[str, Any]] = []
        while True:
            page = request.page(limit=50, after=after)
            found += (new := [each for each in page.items if each["id"] not in self._printed])
            if not (new and (after := page.after)) or len(found) >= _REMEMBERED_CALLS / 2:
                return found

    def _say(self, event: str, text: str, /, **facts: Any) -> None:
        if self._as_json:
            print(jsonio.styled({"event": event, "message": text, **facts}, ensure_ascii=False))
        else:
            print(f"{datetime.now():%H:%M:%S}  " + printable(text).replace("\n", "\n" + " " * 10))
        sys.stdout.flush()


def _code(error: CommandError) -> str:
    return str(error.document["error"]["code"])


def _actions(draft: dict[str, Any]) -> str:
    names = [each["name"] for each in draft["actions"]]
    return ", ".join(names) if len(names) <= 8 else f"{len(names)} actions"


def _lines_of(call: dict[str, Any]) -> list[str]:
    params = call.get("params") or call.get("params_sent") or {}
    outcome = " ".join(filter(None, (call["status"], call["code"])))
    why = "" if call["kind"] == "call" else f" ({call['kind']})"
    lines = [
        f"{call['app']}  {call['action']} {_shown(params)}{why}  {outcome}  {call['duration_ms']:.0f} ms"
    ]
    if error := call["error"]:
        lines.append(error["message"])
        for attempt in call["attempts"][-1:]:
            request, answer = attempt.get("request") or {}, attempt.get("answer") or {}
            if "method" in request and request.get("unsent"):
                lines.append(f"Nothing was sent to {request['address']}")
                request = {}
            elif "method" in request:
                lines.append(f"request {request['method']} {request['address']}")
            parts = {name: request.get(name) for name in ("problem", "headers", "body")}
            parts["answer"] = answer.get("body")
            lines += (f"{name:8}{_shown(part)}" for name, part in parts.items() if part)
        lines.append(f"trace   {call['trace_id']}")
    return lines


def _shown(value: Any) -> str:
    text = jsonio.styled(value, ensure_ascii=False)
    return text if len(text) <= _MAX_SHOWN else text[:_MAX_SHOWN] + "…"
