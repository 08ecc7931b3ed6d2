"""What the routes are given to work with."""

from dataclasses import dataclass

from agent_reach.access.authentication import Authenticator
from agent_reach.access.directory import Directory
from agent_reach.access.operators import Operators
from agent_reach.access.tenants import Tenants
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.health import Health
from agent_reach.catalog.registry import Registry
from agent_reach.catalog.releases.controls import Controls
from agent_reach.catalog.search.finder import Search
from agent_reach.credentials.cipher import Cipher
from agent_reach.credentials.keeper import Keeper
from agent_reach.credentials.keyring import Keyring
from agent_reach.limits.book import LimitBook
from agent_reach.limits.nonces import ClusterNonces
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.reports import Reports
from agent_reach.observe.traces import Traces
from agent_reach.pipeline.breaker import Breakers
from agent_reach.pipeline.call import Handler
from agent_reach.pipeline.watcher import Watcher
from agent_reach.store.database import Database
from agent_reach.store.ledger import Ledger
from agent_reach.store.revision import Revision
from agent_reach.tasks.approvals import Approvals
from agent_reach.tasks.control import Control
from agent_reach.tasks.notices import Notices
from agent_reach.tasks.reconciler import Reconciler
from agent_reach.tasks.schedules.book import Schedules


@dataclass(frozen=True, slots=True)
class Services:
    authenticator: Authenticator
    cluster_nonces: ClusterNonces
    limits: LimitBook
    tenants: Tenants
    operators: Operators
    directory: Directory
    cipher: Cipher
    keyring: Keyring
    keeper: Keeper
    catalog: Catalog
    registry: Registry
    controls: Controls
    health: Health
    search: Search
    revision: Revision
    ledger: Ledger
    watcher: Watcher
    traces: Traces
    reports: Reports
    alerts: Alerts
    database: Database
    control: Control
    approvals: Approvals
    notices: Notices
    reconciler: Reconciler
    breakers: Breakers
    schedules: Schedules
    invoke: Handler
