"""What commands print for a person."""

import sys

from agent_reach.cli.output import table

ROW = {
    "id": "f" * 32,
    "kind": "late",
    "count": 2,
    "app": "bot",
    "message": "It was not-quite done. " * 2 + "Look.",
}


def test_a_table_fits_a_terminal_and_keeps_a_row_on_one_line_in_a_pipe(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    show = table(*ROW, empty="")
    show([ROW])
    assert capsys.readouterr().out.splitlines()[1:] == [f"{ROW['id']}  late  2      bot  {ROW['message']}"]

    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show([ROW])
    assert capsys.readouterr().out.splitlines() == [
        "ID                                KIND",
        "ffffffffffffffffffffffffffffffff  late",
        "    count: 2  app: bot",
        "    message: It was not-quite done. It",
        "    was not-quite done. Look.",
    ]
