"""The entry point. Commands import what they need when they run, so that `--help` is quick."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from agent_reach import __version__
from agent_reach.cli.output import AsJson, CommandError, emit, warn

cli = typer.Typer(
    no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@cli.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Agent-Reach: the gateway through which AI agents act on real business systems."""


@cli.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For agents. 0 picks a free one.")] = 8080,
    admin_port: Annotated[
        int, typer.Option(min=0, max=65535, help="For operators. 0 picks a free one.")
    ] = 8090,
    admin_host: Annotated[str | None, typer.Option(help="The admin port's address. Default: --host.")] = None,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes; at most one for each core.")] = 1,
    as_json: AsJson = False,
) -> None:
    """Run the gateway."""
    # Nearly all that start-up makes is kept, so looking for garbage only slows it. Serving enables it.
    gc.disable()
    from agent_reach.server.serve import serve
    from agent_reach.server.settings import CannotStart

    def greet(at: dict[str, str]) -> None:
        can = "can" if at["sandbox"] == "basic" else "cannot"
        console = f"{at['sign_in_url']} (signs you in once, within 15 minutes)"
        if not sys.stdout.isatty():
            # Output that goes elsewhere is a log, and whoever reads that must not become an admin.
            console = f"{at['admin_url']}/console (sign in with an operator's token)"
        lines = (
            "Agent-Reach is serving.",
            f"agents  {at['url']}",
            f"admin   {at['admin_url']}",
            f"console {console}",
            f"home    {at['home']}",
            f"sandbox {at['sandbox']}: connectors {can} read the home folder or the gateway's memory",
        )
        print(*lines, sep="\n  ", flush=True)

    try:
        serve(host, port, admin_host or host, admin_port, workers, lambda at: emit(at, as_json, greet))
    except CannotStart as error:
        raise CommandError(f"The gateway cannot start: {error}.") from None


@cli.command()
def demo(as_json: AsJson = False) -> None:
    """Start a gateway and an example business, and make real calls through it."""
    from agent_reach.demo import main as scenes

    scenes.run(as_json)


def _groups() -> list[typer.Typer]:
    """Those of every module here, and of each package's `command`. The top level's first, then by name."""
    here = pkgutil.iter_modules([str(Path(__file__).parent)], f"{__package__}.")
    modules = (import_module(f"{each.name}.command" if each.ispkg else each.name) for each in here)
    found = (each for module in modules for each in vars(module).values() if isinstance(each, typer.Typer))
    return sorted(
        dict.fromkeys(each for each in found if each is not cli), key=lambda each: each.info.name or ""
    )


for _group in _groups():
    cli.add_typer(_group)


def main() -> None:
    # Most of what a command makes is modules, which are no garbage, and its exit frees the rest.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Typer builds every command that it is given, to run one.
    if named := [each for each in cli.registered_groups if _name_of(each) in sys.argv[1:2]]:
        cli.registered_groups = named
    try:
        # Left to itself, Typer answers a wrong option with no JSON.
        sys.exit(cli(prog_name="agent-reach", standalone_mode="--json" not in sys.argv))
    except CommandError as error:
        _fail(error, 1)
    except typer.TyperException as error:
        _fail(CommandError(f"{error.format_message()} See --help."), 2)


def _name_of(group: typer.models.TyperInfo) -> str | None:
    return group.typer_instance.info.name if group.typer_instance else None


def _fail(error: CommandError, code: int) -> None:
    if "--json" in sys.argv:
        emit(error.document, as_json=True)
    warn(f"Error: {error}")
    sys.exit(code)
