"""Starts the business and a gateway, plays the scenes, and cleans up however it ends."""

import json
import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_reach.demo.business import Business, serving
from agent_reach.demo.onboarding import TENANT, CommandFailed, Operator, onboard
from agent_reach.demo.scenes import SCENES
from agent_reach.demo.stage import Record, Stage
from agent_reach.demo.telling import Teller
from agent_reach.sdk.client import SyncClient
from agent_reach.sdk.errors import GatewayError
from agent_reach.server.launch import Launched, launch

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run(as_json: bool) -> None:
    """Exits 1 if a scene does not go as told. In a terminal it then serves until it is stopped."""
    _forget_the_users_gateway()
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        with ExitStack() as stack:
            try:
                _show(stack, as_json)
            finally:
                _ignore_interrupts()
    except KeyboardInterrupt:
        sys.exit(130)
    except (CommandFailed, GatewayError) as error:
        sys.exit(f"The demo stopped. {error}")


def _show(stack: ExitStack, as_json: bool) -> None:
    teller = Teller(quiet=as_json)
    teller.say("Starting a gateway and an example business: CRM, tickets, stock, reports, mail and a bank.")
    home = Path(stack.enter_context(TemporaryDirectory(prefix="agent-reach-demo-")))
    business = Business()
    addresses = stack.enter_context(serving(business))
    gateway = _start_gateway(stack, home)
    operator = Operator(home, addresses | {"CRM_CLIENT_SECRET": business.crm_client_secret})
    app = onboard(operator, business)
    agent = stack.enter_context(SyncClient(gateway.url, app["app_id"], app["app_secret"], TENANT))

    def restart() -> None:
        nonlocal gateway
        gateway.process.kill()
        gateway.process.wait()
        gateway = _start_gateway(stack, home, "--port", gateway.url.rpartition(":")[2])

    records = []
    for number, scene in enumerate(SCENES, 1):
        records.append(record := Record(scene.name, scene.story))
        scene.play(Stage(agent, operator, business, record, restart))
        teller.scene(number, record)
    failed = [record.name for record in records if record.surprises]
    if as_json:
        print(json.dumps({"ok": not failed, "scenes": [asdict(record) for record in records]}))
    if failed:
        sys.exit(f"Did not go as told: {', '.join(failed)}.")

    teller.connectors()
    if sys.stdout.isatty() and not as_json:
        with suppress(KeyboardInterrupt):
            teller.invitation(gateway.url, app["api_key"], str(home), gateway.sign_in_url)
            status = gateway.process.wait()
            sys.exit(f"The demo's gateway stopped with status {status}.")


def _start_gateway(stack: ExitStack, home: Path, *args: str) -> Launched:
    log = home / "gateway.log"
    try:
        return stack.enter_context(launch(home, *args, log=stack.enter_context(log.open("ab"))))
    except RuntimeError as error:
        sys.exit(f"{error}\n{log.read_text(errors='replace')}")


def _forget_the_users_gateway() -> None:
    """These variables would point the demo's gateway and commands at a real database or gateway."""
    for name in [name for name in os.environ if name.upper().startswith("AGENT_REACH_")]:
        del os.environ[name]
    # All of the demo is on loopback, which a proxy cannot reach.
    os.environ["no_proxy"] = "127.0.0.1"


def _interrupt(*_: object) -> None:
    _ignore_interrupts()
    raise KeyboardInterrupt


def _ignore_interrupts() -> None:
    """A second Ctrl-C must not cut the cleaning up short."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
