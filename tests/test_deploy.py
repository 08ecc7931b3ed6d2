"""The files in deploy/ agree with the product and with each other."""

import inspect
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml

from agent_reach.cli.main import serve
from agent_reach.server.settings import Settings

ROOT = Path(__file__).parents[1]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", "")
SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.M)


def test_the_ports_options_and_extras_are_the_products():
    options, gateway = inspect.signature(serve).parameters, SERVICES["gateway"]
    ports = [str(options[name].default) for name in ("port", "admin_port")]
    assert instructions("EXPOSE")[0].split() == [each.split(":")[-1] for each in gateway["ports"]] == ports
    command, *arguments = json.loads(instructions("CMD")[0])
    assert command == "serve" and {each[2:].replace("-", "_") for each in arguments[::2]} <= set(options)
    assert int(gateway["stop_grace_period"][:-1]) > Settings.model_fields["drain_timeout"].default + 10
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(instructions("ARG")[0].partition("=")[2].split(",")) == set(extras) - {
        "all",
        "embeddings",
    }


def test_images_are_pinned_and_the_build_gets_just_what_it_copies():
    images = [instructions("FROM")[0].split()[0], SERVICES["postgres"]["image"], SERVICES["valkey"]["image"]]
    assert all(re.fullmatch(r"(\w+/)?\w+:\d+\.\d[\w.-]*", image) for image in images)
    assert instructions("USER") == ["10001:10001"]
    copied = {name for line in instructions("COPY") if "--from" not in line for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


def test_the_health_check_tells_a_serving_gateway_from_none(gateway, tmp_path):
    _, *arguments = json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])

    def passes(home):
        env = os.environ | {"AGENT_REACH_HOME": str(home)}
        return subprocess.run([sys.executable, *arguments], env=env, capture_output=True).returncode == 0

    assert passes(gateway.home) and not passes(tmp_path)


def test_passwords_are_made_once_and_reach_the_settings(tmp_path):
    (tmp_path / "passwords").mkdir()
    (tmp_path / "python").symlink_to(sys.executable)
    (tmp_path / "agent-reach").symlink_to("/usr/bin/env")

    def run(script, **more):
        text = (ROOT / "deploy" / script).read_text()
        text = re.sub("/opt/agent-reach/bin|/var/lib/agent-reach", str(tmp_path), text)
        env = {"PATH": os.defpath, **more}
        lines = subprocess.check_output(["sh", "-c", text], env=env, text=True).splitlines()
        found = dict(line.split("=", 1) for line in lines)
        return {name: found.get(f"AGENT_REACH_{name.upper()}") for name in Settings.model_fields}

    run("make-passwords.sh")
    made = {file.name: file.read_text().strip() for file in (tmp_path / "passwords").iterdir()}
    assert len(set(made.values())) == 2 and min(map(len, made.values())) >= 32
    run("make-passwords.sh")
    server, addresses = SERVICES["postgres"]["environment"], SERVICES["gateway"]["environment"]
    given = run("agent-reach.sh", **addresses)
    login = f"{server['POSTGRES_USER']}:{made['postgres']}"
    assert given["database_url"] == f"postgresql://{login}@postgres:5432/{server['POSTGRES_DB']}"
    assert given["redis_url"] == f"redis://:{made['valkey']}@valkey:6379/0"
    assert run("agent-reach.sh", **addresses, AGENT_REACH_DATABASE_URL="own")["database_url"] == "own"
    assert run("agent-reach.sh")["database_url"] is None
