"""`connector import-openapi`."""

import hashlib
from pathlib import Path
from typing import Annotated, Any

import typer

from agent_reach.cli.connectors import connector
from agent_reach.cli.options import read_text
from agent_reach.cli.output import AsJson, CommandError, emit, printable, warn


@connector.command()
def import_openapi(
    file: Annotated[Path, typer.Argument(help="A Swagger 2.0 or OpenAPI 3 document, in JSON or YAML.")],
    name: Annotated[str, typer.Option(help="The connector's name, with which its actions' names start.")],
    output: Annotated[Path, typer.Option(help="The YAML manifest to write.")],
    base_url: Annotated[
        str | None,
        typer.Option(help="The address before each path, with any /v1. Default: the document's server."),
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(help="Only this action, operationId, tag or path; * matches any text. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the output even if it was edited.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a manifest of an OpenAPI document. Needs no running gateway."""
    from agent_reach.importers.openapi import importer
    from agent_reach.manifest.documents import is_json
    from agent_reach.manifest.errors import InvalidConnector

    if is_json(output.name):
        raise CommandError(f"The manifest is YAML, so name it {output.with_suffix('.yaml')}.")
    try:
        imported = importer.import_openapi(
            read_text(file),
            file.name,
            name=name,
            base_url=base_url,
            include=include or (),
            folder=file.parent,
        )
        if not force and _holds_work(output):
            raise CommandError(
                f"{output} was edited, or is not from an import. "
                "Choose another --output, or replace it with --force."
            )
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(_stamp(imported.manifest) + imported.manifest, encoding="utf-8")
        files = {each: output.with_name(f"{each}.credential.yaml") for each in imported.credentials}
        for credential, path in files.items():
            # Not even with --force: it may hold the only copy of a secret.
            if _holds_work(path):
                imported.warnings.append(f"{path} was edited, and is left as it is.")
            else:
                text = imported.credentials[credential]
                path.write_text(_stamp(text) + text, encoding="utf-8")
    except InvalidConnector as error:
        raise CommandError(str(error)) from None
    except OSError as error:
        raise CommandError(f"{output}: {error.strerror}. Check the path.") from None
    report = imported.report() | {"credentials": {each: str(path) for each, path in files.items()}}
    emit(report, as_json, lambda report: _print_report(report, name, output))


def _stamp(manifest: str) -> str:
    digest = hashlib.sha256(manifest.encode()).hexdigest()[:16]
    return (
        f"# Imported from OpenAPI. Edit freely: by this checksum, a new import sees that you did. {digest}\n"
    )


def _holds_work(output: Path) -> bool:
    text = output.read_text(encoding="utf-8-sig", errors="replace") if output.is_file() else ""
    return bool(text) and not text.startswith(_stamp(text.partition("\n")[2]))


def _print_report(report: dict[str, Any], name: str, output: Path) -> None:
    for each in report["skipped"]:
        print(printable(f"Skipped {each['operation']}: {each['reason']}"))
    for each in report["flagged"]:
        print(printable(f"Check {each['action']}: {each['reason']}"))
    for warning in report["warnings"]:
        warn(printable(f"Warning: {warning}"))
    print(f"Wrote {output}. Actions: {report['actions']}. Skipped: {len(report['skipped'])}.")
    print(printable(f"Its calls go to {report['base_url']}."))
    for credential, path in report["credentials"].items():
        print(f"Fill in {path}, then run:")
        print(f"  agent-reach credential set {credential} --tenant TENANT --connector {name} --file {path}")
