"""The schema. A change here needs a migration. Times are Unix seconds on the database's clock.

A column that can hold a param, a result, an error or a secret is listed in `store/sealed.py`.
"""

from agent_reach.store.tables.access import app, nonce, tenant
from agent_reach.store.tables.base import change_log, metadata, revision
from agent_reach.store.tables.connectors import connector, connector_version, credential_origin
from agent_reach.store.tables.console import console_pass
from agent_reach.store.tables.credentials import credential
from agent_reach.store.tables.keys import data_key, filler, secret
from agent_reach.store.tables.limits import tenant_limits
from agent_reach.store.tables.nodes import node
from agent_reach.store.tables.operators import audit, operator
from agent_reach.store.tables.records import alert, trace
from agent_reach.store.tables.schedules import schedule
from agent_reach.store.tables.stats import stat
from agent_reach.store.tables.tasks import callback, evidence, notice, task
from agent_reach.store.tables.workflows import workflow_run, workflow_step

__all__ = [
    "alert",
    "app",
    "audit",
    "callback",
    "change_log",
    "connector",
    "connector_version",
    "console_pass",
    "credential",
    "credential_origin",
    "data_key",
    "evidence",
    "filler",
    "metadata",
    "node",
    "nonce",
    "notice",
    "operator",
    "revision",
    "schedule",
    "secret",
    "stat",
    "task",
    "tenant",
    "tenant_limits",
    "trace",
    "workflow_run",
    "workflow_step",
]
