"""From a manifest's `command` to what is started: its package, its arguments and its walls."""

import asyncio
import os
import re
from pathlib import Path
from typing import NamedTuple

from agent_reach.connectors.base import Failure, Host, Invocation
from agent_reach.connectors.mcp.manifest import DATA_VARIABLE, McpManifest
from agent_reach.connectors.mcp.owners import owner_of
from agent_reach.connectors.mcp.packages import DownloadFailed, Installed, package_of, with_libraries
from agent_reach.connectors.mcp.rpc import McpError
from agent_reach.connectors.programs import all_located
from agent_reach.net.data_folders import data_folder
from agent_reach.net.walls import Sandbox, Walls

_VARIABLE = re.compile(r"\$\((\w+)\)")


class Start(NamedTuple):
    command: list[str]
    env: dict[str, str]
    cwd: str | None
    walls: Walls


class Command:
    def __init__(self, manifest: McpManifest, host: Host) -> None:
        self._manifest, self._private = manifest, host.off_limits.files
        self._package, self._keeps_data = package_of(manifest, host), manifest.keeps_data
        self._first_id = host.first_id

    def data_of(self, invocation: Invocation) -> dict[str, str]:
        """The variable that names the caller's folder, which is the same in all their sessions."""
        if not self._keeps_data:
            return {}
        assert self._private.scratch is not None
        caller, owner = invocation.caller, owner_of(self._manifest, invocation)
        user_key = owner.user_key if owner else None
        whose = (caller.app_id, None if user_key else caller.user_id) if owner else ()
        home = self._private.scratch.parent
        folder = data_folder(home, caller.tenant, self._first_id, user_key, self._manifest.name, *whose)
        return {DATA_VARIABLE: str(folder)}

    async def downloaded(self, *, recheck: bool = False) -> Installed | None:
        """Also marks its package as being in use. Raises `McpError`."""
        try:
            return await self._package.installed(recheck=recheck) if self._package else None
        except DownloadFailed:
            cause = "The server's package could not be downloaded. The cause is in the gateway's log."
            raise McpError(Failure("not_done", "upstream_unreachable", cause)) from None

    async def start(self, env: dict[str, str]) -> Start:
        """`env` has its credentials. Raises `OSError` and `McpError`."""
        manifest = self._manifest
        assert manifest.command is not None
        program, *arguments = manifest.command
        path = manifest.env.get("PATH")
        if self._package and (installed := await self.downloaded(recheck=True)):
            # A launcher that is named by its full path has its own Node.js beside it.
            beside = [str(Path(program).parent)] if program.startswith("/") else []
            path = os.pathsep.join([installed.programs, *beside, path or os.environ.get("PATH", os.defpath)])
            program, arguments = installed.program, list(self._package.launch.arguments)
            env = env | {"PATH": path}
        else:
            installed = None
        data = env[DATA_VARIABLE] if self._keeps_data else None
        known = {name: env[name] for name in manifest.secret_env} | ({DATA_VARIABLE: data} if data else {})
        arguments = [_VARIABLE.sub(lambda found: known.get(found[1], found[0]), each) for each in arguments]
        if data:
            env = env | {name: env[name].replace(f"$({DATA_VARIABLE})", data) for name in manifest.env}

        def needed() -> list[str]:
            runtimes = with_libraries(["node", "python"], path) if installed else ()
            return [*all_located([program], manifest.cwd, path), *runtimes]

        # Programs start seldom, so the rules are not worth keeping.
        walls = await Sandbox(self._private, manifest.files, needed).walls()
        if installed:
            # What a server wrote beside its code, all callers would share, and an update would lose.
            walls.open(installed.folder, write=False)
        if data:
            await asyncio.to_thread(Path(data).mkdir, 0o700, parents=True, exist_ok=True)
            walls.open(Path(data))
        return Start([program, *arguments], env, manifest.cwd, walls)

    async def close(self) -> None:
        if self._package:
            await self._package.close()
