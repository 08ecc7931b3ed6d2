"""The files that connectors are kept from: the gateway's own secrets, and those of its user."""

import asyncio
import os
import secrets
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from agent_reach.net import usual_places

# In the home. Children's temporary folders are there, as in /tmp they would close /tmp to new files.
SCRATCH = "scratch"
# In the home. It has a link to each secret that a command wrote elsewhere.
_LINKS = "private"


def within(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def keep_private(home: Path, path: Path) -> None:
    """Has every gateway in this home keep connectors from `path`, for as long as that exists."""
    if not home.is_dir():
        return
    (links := home / _LINKS).mkdir(mode=0o700, exist_ok=True)
    for link in links.iterdir():
        with suppress(OSError):
            # Where the folder is missing too, its disk may only be unmounted.
            if not link.exists() and link.readlink().parent.exists():
                link.unlink()
    (links / secrets.token_hex(8)).symlink_to(path.resolve())


@dataclass(frozen=True, slots=True)
class Survey:
    """Where they are at one moment. A link counts both where it is and where it leads."""

    # No manifest opens the gateway's secrets, or lets its code be changed.
    own: frozenset[str]
    code: frozenset[str]
    # Closed, and closed to changes, unless a manifest names them.
    secret: frozenset[str]
    startup: frozenset[str]
    # Landlock knows a file by its inode, so one that was put in a secret's place is a new secret.
    inodes: frozenset[tuple[str, int]]

    def closes(self, path: Path) -> bool:
        return within(os.path.realpath(path), self.own | self.secret)


class PrivateFiles:
    def __init__(self, home: Path | None = None, configured: Iterable[Path] = ()) -> None:
        self.scratch = home and home / SCRATCH
        self._home, self._configured = home, list(configured)
        self._links = str(home / _LINKS) if home else None
        self._held: WeakKeyDictionary[object, Path] = WeakKeyDictionary()
        self._holds = 0
        self._survey: Survey | None = None
        self._surveyed: object = None
        self._surveying = asyncio.Lock()

    def hold(self, holder: object, file: Path) -> None:
        """`file` is one of the gateway's secrets for as long as `holder` lives."""
        self._held[holder] = file
        self._holds += 1

    async def current(self, *, anew: bool = False) -> Survey:
        """It has every secret that the gateway was told of. It is the same object until something changes."""
        if self._survey is None or anew or self._surveyed != self._news():
            async with self._surveying:
                while self._survey is None or anew or self._surveyed != self._news():
                    news, anew = self._news(), False
                    found = await asyncio.to_thread(self._look, list(self._held.values()))
                    self._survey, self._surveyed = self._survey if found == self._survey else found, news
        return self._survey

    async def refresh(self) -> None:
        """Finds the secrets that nobody announced, such as a new `~/.aws`, once a connector has asked."""
        if self._survey is not None:
            await self.current(anew=True)

    def _news(self) -> object:
        return self._holds, self._links and changed_at(self._links)

    def _look(self, held: list[Path]) -> Survey:
        # A credential that names a folder, even /, gives nothing, and must not stop every connector.
        own = [*self._configured, *(file for file in held if not os.path.isdir(file))]  # noqa: PTH112
        if self._home:
            own += (self._home, *_linked_from(self._home), *_linked_from(self._home / _LINKS))
        closed, secret = _places(own), _places(usual_places.secrets())
        inodes = set()
        for path in closed | secret:
            with suppress(OSError):
                inodes.add((path, os.lstat(path).st_ino))
        code, startup = _places(usual_places.gateway_code()), _places(usual_places.startup())
        return Survey(closed, code, secret, startup, frozenset(inodes))


def changed_at(path: str) -> int | None:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return None


def _linked_from(folder: Path) -> list[Path]:
    """A key file is often a link to a mounted secret. SQLite keeps its journals beside a link's target."""
    found: list[Path] = []
    with suppress(OSError):
        for link in folder.iterdir():
            if link.is_symlink() and os.path.exists(link):  # noqa: PTH110 - it raises nothing
                endings = ("", "-wal", "-shm", "-journal") if link.suffix == ".db" else ("",)
                found += (Path(os.path.realpath(link) + ending) for ending in endings)
    return found


def _places(paths: Iterable[Path]) -> frozenset[str]:
    # A setting that names /dev/null means "no file".
    both = ((str(Path(os.path.realpath(path.parent), path.name)), os.path.realpath(path)) for path in paths)
    return frozenset(place for places in both for place in places if place not in ("/", os.devnull))
