"""Noticing that a connector's file, or a file that it refers to, has been saved."""

from contextlib import suppress
from pathlib import Path

from agent_reach.cli.options import read_text
from agent_reach.cli.output import CommandError

# An editor may save in several writes. Looks are further apart than those usually are.
LOOK = 0.05
_QUIET = 0.15
# A file that is gone or empty is most likely in the middle of a save.
_QUIET_IF_EMPTY = 1.0

Stamp = tuple[int, int, int, int] | None


class Saves:
    """It looks by name, so it follows an editor that renames a new file into place, on any file system."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._taken = self._seen = self._stamps_now()
        self._changed_at = 0.0

    def is_due(self, now: float) -> bool:
        """True once for each save, when its files have come to rest."""
        if (stamps := {path: _stamp(path) for path in self._seen}) != self._seen:
            self._seen, self._changed_at = stamps, now
        changed = [stamp for path, stamp in stamps.items() if stamp != self._taken[path]]
        quiet = _QUIET if all(stamp and stamp[0] for stamp in changed) else _QUIET_IF_EMPTY
        if not changed or now - self._changed_at < quiet:
            return False
        self._taken = self._seen = self._stamps_now()
        return True

    def _stamps_now(self) -> dict[Path, Stamp]:
        # Before it is read, so that a write which comes between is another save.
        own = {self._file: _stamp(self._file)}
        return {path: _stamp(path) for path in _referred_to(self._file)} | own


def _stamp(path: Path) -> Stamp:
    try:
        found = path.stat()
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_ino, found.st_mtime_ns, found.st_ctime_ns


def _referred_to(file: Path) -> list[Path]:
    """What it includes, and the files in its `command`, such as an MCP server's source."""
    from agent_reach.cli.files import document_in
    from agent_reach.manifest.variables import included_files

    found: list[Path] = []
    with suppress(CommandError, OSError, ValueError):
        text = read_text(file)
        found += (file.parent / name for name in included_files(text))
        if "command" in text and isinstance(words := document_in(file).get("command"), list):
            # Not a database or a log that the program itself writes.
            found += (path for word in words if _is_source(path := Path(str(word))))
    return found


def _is_source(path: Path) -> bool:
    return path.suffix in (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh") and path.is_file()
