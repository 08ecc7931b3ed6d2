"""The Helm chart, and values for it."""

import json
import subprocess
from pathlib import Path

import yaml

from tests.support.services import program

CHART = Path(__file__).parents[2] / "deploy/helm/agent-reach"
LEAST = {"image": "registry.example.com/agent-reach:0.2.0", "secret": "keys"}
MONITORING = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}
MOST = LEAST | {
    "imagePullSecrets": ["registry"],
    "database": "postgresql",
    "replicas": 3,
    "workers": 2,
    "drainTimeout": 120,
    "env": {"AGENT_REACH_TRUSTED_PROXIES": "10.0.0.0/24", "AGENT_REACH_RETRIES": "2"},
    "tlsSecret": "certificate",
    "fileSecrets": ["erp"],
    "allowFrom": {"agents": [{"podSelector": {}}], "admin": [MONITORING]},
    "ingress": {"host": "reach.example.com", "className": "a", "tlsSecret": "b", "annotations": {"c": "d"}},
    "serviceAccountName": "default",
    "podAnnotations": {"e": "f"},
    "nodeSelector": {"kubernetes.io/os": "linux"},
    "tolerations": [{"key": "gateway", "operator": "Exists"}],
}


def helm(*args, values, kubeconfig="/dev/null"):
    command = [program("helm"), *args, CHART, "--values", "-", "--kubeconfig", kubeconfig]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def rendered(values):
    """By kind and name."""
    done = helm("template", "agent-reach", values=values)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout)}
