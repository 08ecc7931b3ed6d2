"""Options and input that several commands share."""

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer

from agent_reach.cli.output import CommandError

Tenant = Annotated[str, typer.Option("--tenant", help="The tenant.")]
AnyTenant = Annotated[str | None, typer.Option("--tenant", help="Only in this tenant.")]
OfApp = Annotated[str | None, typer.Option("--app", help="Only this app's.")]
OfAction = Annotated[str | None, typer.Option("--action", help="Only this action's.")]

ClientName = Annotated[str, typer.Argument(help="The client's name.")]
ConnectorName = Annotated[str, typer.Argument(help="The connector's name.")]
CredentialName = Annotated[str, typer.Argument(help="The credential's name.")]
HeldTask = Annotated[str, typer.Argument(help="The held call's task id.")]
IdpName = Annotated[str, typer.Argument(help="The idp's name.")]
LimitName = Annotated[str, typer.Argument(help="The limit's name.")]
OperatorName = Annotated[str, typer.Argument(help="The operator's name.")]
ScheduleName = Annotated[str, typer.Argument(help="The schedule's name.")]
TenantName = Annotated[str, typer.Argument(help="The tenant's name.")]


def group(name: str, help: str) -> typer.Typer:
    """`agent-reach NAME ...`. `main.py` finds it in any module of this package."""
    return typer.Typer(name=name, help=help, no_args_is_help=True, rich_markup_mode=None)


def top_level() -> typer.Typer:
    """For commands that belong to no group."""
    return typer.Typer(rich_markup_mode=None)


def read_text(file: Path) -> str:
    try:
        # As Windows PowerShell saves what a command prints.
        wide = (content := file.read_bytes()).startswith((BOM_UTF16_LE, BOM_UTF16_BE))
        return TextIOWrapper(BytesIO(content), "utf-16" if wide else "utf-8-sig").read()
    except OSError as error:
        raise CommandError(f"{file}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CommandError(f"{file}:{line}: the file is not UTF-8; save it as UTF-8") from None
