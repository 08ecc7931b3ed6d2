import subprocess
import sys

from agent_reach.server.launch import launch

# Of these, a gateway that has no connector and has had no request needs none.
LIBRARIES = """
    alembic authlib boto3 grpc httpx jinja2 joserfc lxml mako mcp numpy onnxruntime opentelemetry.sdk
    prometheus_client psycopg pygments redis rich ruamel sqlalchemy.dialects.postgresql
"""
OUR_OWN = """
    api.admin.operations api.deleting.purge api.erasing api.oauth.routes authoring.trial connectors.http
    connectors.mcp.connector connectors.sql console.pages demo portal
"""
LIST_AT_EXIT = """
import atexit, sys
from agent_reach.cli.main import main
atexit.register(lambda: print(*sys.modules))
main()
"""


def test_a_first_start_imports_no_feature_that_is_not_used(tmp_path):
    def spawn(args, env, log):
        return subprocess.Popen([sys.executable, "-c", LIST_AT_EXIT, *args], env=env, stdout=log)

    with (tmp_path / "out").open("w") as out, launch(tmp_path / "home", log=out, spawn=spawn):
        pass
    imported = set((tmp_path / "out").read_text().split())
    assert "agent_reach.server.wiring" in imported
    assert not imported & {*LIBRARIES.split(), *(f"agent_reach.{name}" for name in OUR_OWN.split())}
