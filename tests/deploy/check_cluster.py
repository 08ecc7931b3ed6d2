"""`make chart`: the chart on a real API server and its controllers, and its pod's process with no container.

It is not among the tests that CI runs, because Kubernetes' programs take half a minute to download.
"""

import asyncio
import os
import ssl
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import trustme
import yaml

from tests.support.chart import LEAST, MOST, helm, rendered
from tests.support.gateway import action, new_tenant
from tests.support.redis import redis_server
from tests.support.services import free_port, program
from tests.support.upstream import Gate, eventually

CA = trustme.CA()
ISSUED = CA.issue_cert("127.0.0.1")
TOKEN = os.urandom(16).hex()
PODS = "/api/v1/namespaces/reach/pods"


def trust():
    return ssl.create_default_context(cadata=CA.cert_pem.bytes().decode())


def wait_for(check):
    give_up = time.monotonic() + 90
    while time.monotonic() < give_up:
        with suppress(httpx.TransportError):
            if found := check():
                return found
        time.sleep(0.2)
    pytest.fail("It did not happen in 90 s. The servers' logs are in pytest's temporary folder.")


@contextmanager
def started(command, log, **options):
    with log.open("ab") as file, subprocess.Popen(command, stdout=file, stderr=file, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def cluster(tmp_path):
    etcd, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    url, config = f"https://127.0.0.1:{port}", tmp_path / "kubeconfig"
    CA.cert_pem.write_to_path(tmp_path / "ca.pem")
    ISSUED.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    ISSUED.private_key_pem.write_to_path(tmp_path / "key.pem")
    (tmp_path / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
    access = {
        "clusters": [{"name": "c", "cluster": {"server": url, "certificate-authority": "ca.pem"}}],
        "users": [{"name": "c", "user": {"token": TOKEN}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c", "namespace": "reach"}}],
    }
    config.write_text(yaml.safe_dump({"apiVersion": "v1", "kind": "Config", "current-context": "c"} | access))
    with ExitStack() as stack:

        def start(line):
            name, *args = line.split()
            stack.enter_context(started([program(name), *args], tmp_path / f"{name}.log", cwd=tmp_path))

        start(
            f"etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peers} "
            f"--initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        )
        start(
            f"kube-apiserver --etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={port} "
            "--advertise-address=127.0.0.1 --endpoint-reconciler-type=none --authorization-mode=RBAC "
            "--tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens "
            f"--service-account-issuer={url} --service-account-key-file=key.pem --allow-privileged "
            "--service-account-signing-key-file=key.pem --service-cluster-ip-range=10.96.0.0/24"
        )
        headers = {"Authorization": f"Bearer {TOKEN}"}
        api = httpx.Client(base_url=url, headers=headers, verify=trust(), trust_env=False, timeout=30)
        stack.enter_context(api)
        wait_for(lambda: api.get("/readyz").is_success)
        start(
            f"kube-controller-manager --kubeconfig={config} --secure-port=0 --leader-elect=false "
            "--controllers=statefulset,serviceaccount,disruption"
        )
        yield api, config


def test_it_installs_and_upgrades_where_only_restricted_pods_are_admitted(cluster):
    api, config = cluster
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    api.post("/api/v1/namespaces", json={"metadata": {"name": "reach", "labels": labels}}).raise_for_status()

    def pods(count):
        found = api.get(PODS).json()["items"]
        return len(found) == count and found

    for verb, values, count in (("install", LEAST, 1), ("upgrade", MOST, 3)):
        done = helm(verb, "agent-reach", values=values, kubeconfig=config)
        assert (done.returncode, done.stderr) == (0, "")
        admitted = wait_for(lambda count=count: pods(count))
        for (kind, name), each in rendered(values).items():
            plural = kind.lower().replace("policy", "policie").replace("ingress", "ingresse") + "s"
            group = "api/v1" if each["apiVersion"] == "v1" else f"apis/{each['apiVersion']}"
            path = f"/{group}/namespaces/reach/{plural}/{name}"
            strict = {"dryRun": "All", "fieldValidation": "Strict"}
            answer = api.put(path, params=strict, json=each | {"metadata": api.get(path).json()["metadata"]})
            assert (answer.status_code, answer.headers.get("warning")) == (200, None), answer.text
            misspelt = api.put(path, params=strict, json=each | {"spec": each["spec"] | {"misspelt": 1}})
            assert "unknown field" in misspelt.text

    claims = api.get("/api/v1/namespaces/reach/persistentvolumeclaims").json()["items"]
    assert [each["metadata"]["name"] for each in claims] == [f"home-agent-reach-{n}" for n in range(3)]
    budget = "/apis/policy/v1/namespaces/reach/poddisruptionbudgets/agent-reach"
    wait_for(lambda: api.get(budget).json()["status"]["desiredHealthy"] == 2)

    spec = admitted[-1]["spec"]
    spec["containers"][0]["securityContext"] = {"privileged": True}
    refused = api.post(PODS, json={"metadata": {"name": "privileged"}, "spec": spec})
    assert (refused.status_code, "violates PodSecurity" in refused.text) == (403, True)


class Pod:
    """What a kubelet would start, with its mounts under `root` and its ports on loopback."""

    def __init__(self, values, secret, root):
        spec = rendered(values)["StatefulSet", "agent-reach"]["spec"]["template"]["spec"]
        (self.container,), self.root = spec["containers"], root
        self.user = spec["securityContext"]["runAsUser"] if os.geteuid() == 0 else None
        mounts = [each["mountPath"] for each in self.container["volumeMounts"]]
        for path in mounts:
            Path(f"{root}{path}").mkdir(parents=True)
            os.chown(f"{root}{path}", self.user or -1, -1)
        if "tlsSecret" in values:
            ISSUED.cert_chain_pems[0].write_to_path(root / "run/secrets/tls/tls.crt")
            ISSUED.private_key_pem.write_to_path(root / "run/secrets/tls/tls.key")
        self.env = {"PATH": os.defpath, "TMPDIR": f"{root}/tmp", "HOME": f"{root}/var/lib/agent-reach"}
        for each in self.container["env"]:
            value = each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]]
            self.env[each["name"]] = f"{root}{value}" if value.startswith(tuple(mounts)) else value
        ports = {"8080": free_port(), "8090": free_port(), "0.0.0.0": "127.0.0.1"}
        pairs = [each.partition("=") for each in self.container["args"]]
        self.args = [f"{name}{sign}{ports.get(value, value)}" for name, sign, value in pairs]
        scheme = self.container["startupProbe"]["httpGet"]["scheme"].lower()
        self.url, self.admin_url = (f"{scheme}://127.0.0.1:{ports[each]}" for each in ("8080", "8090"))
        self.admin_token = secret["AGENT_REACH_ADMIN_TOKEN"]

    def run(self, *args):
        who = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        command = [sys.executable, "-m", "agent_reach", *args]
        return started(command, self.root / "log", env=self.env, cwd="/", **who)

    def passes(self, probe):
        path = self.container[probe]["httpGet"]["path"]
        return httpx.get(self.url + path, verify=trust(), trust_env=False).status_code == 200


@pytest.mark.parametrize("values", [LEAST, MOST], ids=["sqlite", "postgresql-tls"])
async def test_the_pods_process_passes_its_probes_and_finishes_a_write_when_stopped(
    values, postgres, upstream, monkeypatch
):
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        root.chmod(0o755)
        secret = {
            "AGENT_REACH_MASTER_KEY": os.urandom(32).hex(),
            "AGENT_REACH_ADMIN_TOKEN": TOKEN,
            "AGENT_REACH_DATABASE_URL": postgres.new_database(),
            "AGENT_REACH_REDIS_URL": stack.enter_context(redis_server()).url,
        }
        pod = Pod(values, secret, root)
        process = stack.enter_context(pod.run(*pod.args))
        stack.callback(lambda: print((root / "log").read_text()))
        wait_for(lambda: pod.passes("startupProbe"))
        assert pod.passes("readinessProbe")
        assert pod.passes("livenessProbe")
        await eventually((root / "var/lib/agent-reach/gateway.json").exists)
        with pod.run("tenant", "list") as command:
            assert command.wait() == 0

        monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", trust())
        upstream.on("/save", gate := Gate())
        async with new_tenant(pod, upstream) as shop:
            await shop.register(action("save"))
            writing = asyncio.ensure_future(shop.invoke("save"))
            await upstream.arrival(path="/save")
            process.terminate()
            await eventually(lambda: "stopping once" in (root / "log").read_text())
            gate.open()
            assert (await writing).status == "success"
        assert await asyncio.to_thread(process.wait) == 0
