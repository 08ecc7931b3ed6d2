"""What the chart renders and refuses. `make chart` also gives it to an API server, and runs its pod."""

import re
import subprocess

import yaml

from agent_reach import __version__
from agent_reach.server.settings import Settings
from tests.support.chart import CHART, LEAST, MONITORING, MOST, helm, rendered

PAGE = (CHART.parents[2] / "docs/reference/kubernetes.md").read_text()


def pod_of(objects):
    return objects["StatefulSet", "agent-reach"]["spec"]["template"]["spec"]


def test_the_chart_lints_with_the_pages_values_and_the_page_has_every_value():
    for values in (MOST, *map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", PAGE, re.S))):
        rendered(values)
    done = helm("lint", "--strict", values=MOST)
    assert done.returncode == 0, done.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    assert [
        name for name in yaml.safe_load((CHART / "values.yaml").read_text()) if f"`{name}" not in PAGE
    ] == []


def test_the_admin_port_stays_inside():
    closed, opened = rendered(LEAST), rendered(MOST)
    assert "--admin-host=127.0.0.1" in pod_of(closed)["containers"][0]["args"]
    assert [kind for (kind, _), each in closed.items() if "8090" in str(each)] == ["StatefulSet"]
    for kind in ("Service", "Ingress"):
        assert not re.search("admin|8090|-pods", str(opened[kind, "agent-reach"]))
    rules = opened["NetworkPolicy", "agent-reach"]["spec"]["ingress"]
    assert [rule["from"] for rule in rules if rule["ports"][0]["port"] == 8090] == [[MONITORING]]


def test_the_pod_outlasts_its_drain_and_gets_real_settings_with_secrets_by_reference():
    objects = rendered(MOST)
    pod = pod_of(objects)
    (gateway,) = pod["containers"]
    env = {each["name"].removeprefix("AGENT_REACH_").lower(): each.get("value") for each in gateway["env"]}
    assert env.keys() - Settings.model_fields.keys() == {"home"}
    by_reference = {name for name, value in env.items() if value is None}
    assert by_reference == {"master_key", "admin_token", "database_url", "redis_url"}
    assert not {"Secret", "ConfigMap"} & {kind for kind, _ in objects}
    leaving = gateway["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert (leaving, env["drain_timeout"], pod["terminationGracePeriodSeconds"]) == (10, "120", 145)


def test_a_second_pod_on_sqlite_does_not_start():
    (guard,) = pod_of(rendered(LEAST))["initContainers"]
    for number, status in ((0, 0), (1, 1), (10, 1)):
        env = {"POD": f"agent-reach-{number}"}
        assert subprocess.run(guard["command"], env=env, capture_output=True).returncode == status


def test_unsafe_values_are_refused_with_the_cause():
    secrets = [name for name, field in Settings.model_fields.items() if "SecretStr" in str(field.annotation)]
    for values, cause in (
        ({"image": ""}, "image is not set"),
        ({"secret": ""}, "there is no master key"),
        ({"replicas": 2}, "several replicas on SQLite"),
        ({"env": {"AGENT_REACH_DRAIN_TIMEOUT": "600"}}, "use drainTimeout"),
        ({"replicaCount": 2}, "replicaCount"),
        *(({"env": {f"AGENT_REACH_{name.upper()}": "x"}}, "is a secret") for name in secrets),
    ):
        done = helm("template", "agent-reach", values=LEAST | values)
        assert (done.returncode, cause in done.stderr) == (1, True), (values, done.stderr)
