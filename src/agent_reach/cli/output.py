"""What commands print: one JSON value with `--json`, and otherwise text for a person."""

import shutil
import sys
import textwrap
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any

import typer

from agent_reach.protocol import jsonio

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]

_INDENT = "    "


class CommandError(Exception):
    """Ends a command. `document` is what `--json` prints, if the gateway gave one."""

    def __init__(self, message: str, document: Any = None) -> None:
        super().__init__(message)
        self.document = document or {
            "status": "rejected",
            "error": {"code": "command_failed", "message": message},
        }


def emit(value: Any, as_json: bool, for_people: Callable[[Any], None] | None = None) -> None:
    if as_json:
        print(jsonio.styled(value, ensure_ascii=False), flush=True)
    else:
        (for_people or print_fields)(value)


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def printable(text: str) -> str:
    """Agents and outside systems wrote much of what is shown, so it must not drive the terminal."""
    return "".join(
        c if c.isprintable() or c in "\n\u3000" else c.encode("unicode_escape").decode() for c in text
    )


def print_document(value: Any) -> None:
    print(printable(jsonio.styled(value, ensure_ascii=False, indent=2)))


def print_fields(fields: dict[str, Any]) -> None:
    width = max(map(len, fields))
    for name, value in fields.items():
        print(f"{name:{width}}  {_cell(name, value)}")


def print_steps(report: dict[str, Any]) -> None:
    for step in report["steps"]:
        print(printable(f"{step['step']:10}  {step['status']:7}  {step['detail']}"))
        if step["advice"]:
            print(f"{'':21}{step['advice']}")


def emit_diagnosis(report: dict[str, Any], as_json: bool) -> None:
    """Exits with 1 if a step failed."""
    emit(report, as_json, print_steps)
    if not report["ok"]:
        raise typer.Exit(1)


def table(
    *columns: str, empty: str, piped_width: int = sys.maxsize
) -> Callable[[Sequence[dict[str, Any]]], None]:
    """The columns that do not fit the terminal go beneath each row. Ids are never cut, so they can be copied.

    In a pipe a row stays on one line, for `awk` and `grep`, unless it is longer than `piped_width`.
    """

    def show(rows: Sequence[dict[str, Any]]) -> None:
        from rich.cells import cell_len

        if not rows:
            print(empty)
            return
        room = shutil.get_terminal_size().columns if sys.stdout.isatty() else piped_width
        lines = [[column.upper() for column in columns]]
        lines += [[_cell(column, row.get(column)) for column in columns] for row in rows]
        widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]
        while len(widths) > 1 and sum(widths) + 2 * (len(widths) - 1) > room:
            widths.pop()
        for number, line in enumerate(lines):
            padded = (
                cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=False)
            )
            print("  ".join(padded).rstrip())
            if number:
                fields = [f"{column}: {cell}" for column, cell in zip(columns, line, strict=True)]
                _print_beneath(fields[len(widths) :], max(room - len(_INDENT), 1))

    return show


def _print_beneath(fields: list[str], room: int) -> None:
    from rich.cells import cell_len

    lines: list[str] = []
    for field in fields:
        if lines and cell_len(joined := f"{lines[-1]}  {field}") <= room:
            lines[-1] = joined
        else:
            lines += textwrap.wrap(field, room, break_long_words=False, break_on_hyphens=False)
    for line in lines:
        print(_INDENT + line)


def _cell(name: str, value: Any) -> str:
    if value is None or value == []:
        return "-"
    if name.endswith("_at"):
        return f"{datetime.fromtimestamp(value):%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return printable(value if isinstance(value, str) else jsonio.styled(value, ensure_ascii=False))
