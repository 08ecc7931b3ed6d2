"""Takes the SDK's part of the gateway's source into this distribution, so the tree holds no copy."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PARTS = ("__init__.py", "py.typed", "testing.py", "protocol/**/*.py", "sdk/**/*.py")


class SharedSource(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        # A source distribution carries the files, laid out as in the repository.
        root = here if (here / "PKG-INFO").exists() else here.parent
        package = root / "src" / "agent_reach"
        if not package.is_dir():
            raise FileNotFoundError(f"{package} is missing. Build sdk-python inside the whole repository.")
        sdist = self.target_name == "sdist"
        for part in PARTS:
            for file in sorted(package.glob(part)):
                inside = file.relative_to(root if sdist else package.parent)
                build_data["force_include"][str(file)] = inside.as_posix()
        if root != here:
            build_data["force_include" if sdist else "extra_metadata"][str(root / "LICENSE")] = "LICENSE"
