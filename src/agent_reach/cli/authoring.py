"""`connector try`, `connector test` and `schema`. None needs a gateway, or sends anything."""

from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from agent_reach.cli.connectors import connector
from agent_reach.cli.files import UNSET, locator_of, manifests_in, unset_variables
from agent_reach.cli.options import group, read_text
from agent_reach.cli.output import AsJson, CommandError, emit, print_document, printable, warn
from agent_reach.protocol import jsonio

if TYPE_CHECKING:
    from agent_reach.authoring.trial import Bench
    from agent_reach.manifest.models import ExampleCaller

T = TypeVar("T")
_MAX_DIFFERENCES = 20

schema = group("schema", "JSON Schemas, with which an editor completes and checks files.")


@connector.command("try")
def try_action(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON manifest, or a Python file.")],
    action: Annotated[str, typer.Argument(help="The action's name.")],
    params: Annotated[str, typer.Option(help="One JSON object.")] = "{}",
    answer: Annotated[
        Path | None, typer.Option(help="A file with the system's answer: its body, or what `curl -i` writes.")
    ] = None,
    user_id: Annotated[str | None, typer.Option(help="The user that the call is for.")] = None,
    caller: Annotated[
        str, typer.Option(help='All that `bind` sees as `caller`, such as {"user": {"id": "u1"}}.')
    ] = "{}",
    as_json: AsJson = False,
) -> None:
    """Show the request that an action sends, and the reply that an answer gives. Sends nothing."""
    from agent_reach.authoring.answers import answer_in
    from agent_reach.connectors.base import UnusableAnswer

    try:
        saved = answer_in(_bytes_of(answer), answer.name) if answer else None
        trial = _on_bench(file, lambda bench: bench.trial(action, params, _caller(caller, user_id), saved))
    except UnusableAnswer as problem:
        raise CommandError(f"{answer}: this answer cannot be used: {problem}.") from None
    notes = [f"{name} is not set, so {UNSET} stands for it." for name in unset_variables(read_text(file))]
    reply = trial.reply and trial.reply.to_dict()
    if trial.request is None and reply and reply["error"]["code"] == "invalid_request":
        notes.append("Say who is calling with --user-id or --caller.")
    repairs = [each for each in trial.repairs if each != "params: decoded from a JSON string"]
    report = {"request": trial.request, "reply": reply, "repairs": repairs, "notes": notes + trial.notes}
    emit(report, as_json, _print_trial)
    if trial.request is None:
        raise typer.Exit(1)


@connector.command("test")
def run_examples(
    file: Annotated[Path, typer.Argument(help="A YAML or JSON manifest.")], as_json: AsJson = False
) -> None:
    """Run a manifest's examples. Sends nothing. Exits 1 if one fails, or if there are none."""
    from agent_reach.authoring.examples import tested

    if file.suffix.lower() == ".py":
        raise CommandError("A Python connector has no examples. Test it with `agent_reach.testing`.")
    report = _on_bench(file, tested)
    if not report["examples"]:
        raise CommandError(
            f"{file} has no examples, so nothing was tested. "
            "Give an action `examples`, a list of {params, request, answer, data}."
        )
    emit(report, as_json, _print_tested)
    if not report["ok"]:
        raise typer.Exit(1)


@schema.command("manifest")
def manifest_schema(as_json: AsJson = False) -> None:
    """Print the schema of manifests, for every installed kind."""
    from agent_reach.authoring import schemas

    emit(schemas.manifest_schema(), as_json, _print_schema)


@schema.command("policy")
def policy_schema(as_json: AsJson = False) -> None:
    """Print the schema of policies."""
    from agent_reach.authoring import schemas

    emit(schemas.policy_schema(), as_json, _print_schema)


def _print_schema(document: dict[str, Any]) -> None:
    print(jsonio.styled(document, indent=2))


def _on_bench(file: Path, work: "Callable[[Bench], Coroutine[Any, Any, T]]") -> T:
    import asyncio

    from agent_reach.manifest.errors import InvalidConnector

    # First, so that a mistake in the file is told without waiting for the other imports.
    manifests = manifests_in(file)
    from agent_reach.authoring.trial import Bench

    try:
        return asyncio.run(work(Bench(manifests, locator_of(file))))
    except InvalidConnector as error:
        raise CommandError(str(error)) from None


def _bytes_of(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        if str(file).startswith(("{", "[")):
            raise CommandError("--answer takes a file's name. Save the answer in a file.") from None
        raise CommandError(f"{file}: {error.strerror}. Check the path.") from None


def _caller(written: str, user_id: str | None) -> "ExampleCaller":
    from agent_reach.manifest.loading import validated
    from agent_reach.manifest.models import ExampleCaller

    try:
        facts = jsonio.loads(written)
    except jsonio.JsonError:
        facts = None
    if not isinstance(facts, dict):
        raise CommandError('--caller takes one JSON object, such as {"user": {"id": "u1"}}.')
    return validated(ExampleCaller, facts | ({"user_id": user_id} if user_id else {}), lambda _: "--caller")


def _text(value: Any) -> str:
    return value if isinstance(value, str) else jsonio.styled(value, ensure_ascii=False)


def _print_trial(report: dict[str, Any]) -> None:
    if request := report["request"]:
        print(printable(f"{request['method']} {request['url']}"))
        for name, value in request["headers"].items():
            print(printable(f"{name}: {_text(value)}"))
        if isinstance(body := request["body"], str):
            print("\n" + printable(body.replace("\r\n", "\n").rstrip("\n")))
        elif body is not None:
            print()
            print_document(body)
    else:
        print("Nothing would be sent.")
    if reply := report["reply"]:
        print("\nThe agent gets:")
        made_up = ("trace_id", "task_id", "version")
        told = {key: each for key, each in reply.items() if key == "data" or (each and key not in made_up)}
        print_document(told)
    for repair in report["repairs"]:
        warn(f"Repaired: {repair}")
    for note in report["notes"]:
        warn(f"Note: {note}")


def _print_tested(report: dict[str, Any]) -> None:
    for each in report["examples"]:
        title = f"{each['action']}: {each['example']}"
        print(printable(f"ok    {title}" if each["passed"] else f"FAIL  {title} ({each['at']})"))
        if each["problem"]:
            print(printable(f"      {each['problem']}"))
        for difference in each["differences"][:_MAX_DIFFERENCES]:
            print(printable(f"      {difference['path']}"))
            for side in ("expected", "actual"):
                value = (
                    jsonio.styled(difference[side], ensure_ascii=False) if side in difference else "nothing"
                )
                print(printable(f"        {side + ':':9} {value}"))
        if (more := len(each["differences"]) - _MAX_DIFFERENCES) > 0:
            print(f"      And {more} more, which --json lists.")
    if untested := report["untested"]:
        more = len(untested) - 10
        print(printable(f"No examples: {', '.join(untested[:10])}{f' and {more} more' if more > 0 else ''}."))
    print(f"Passed: {report['passed']}. Failed: {report['failed']}.")
