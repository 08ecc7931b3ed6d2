"""What the routes are given to work with."""

from dataclasses import dataclass, field

from agent_reach.api.access_watch import AccessWatch
from agent_reach.api.list_watch import ListWatch
from agent_reach.api.tenant_turns import TenantTurns
from agent_reach.approvals.decisions import Approvals
from agent_reach.approvals.files import TaskFiles
from agent_reach.calls.layers.breaker import Breakers
from agent_reach.calls.layers.session import SessionTracker
from agent_reach.calls.masking import Masker
from agent_reach.calls.pipeline import Pipeline
from agent_reach.calls.stream import Unsent
from agent_reach.calls.whole_results import WholeResults
from agent_reach.catalog.catalog import Catalog
from agent_reach.catalog.doctor import Doctor
from agent_reach.catalog.drafts import Drafts
from agent_reach.catalog.health import Health
from agent_reach.catalog.registry import Registry
from agent_reach.catalog.releases.controls import ReleaseControls
from agent_reach.catalog.releases.store import ReleaseStore
from agent_reach.credentials.keyring import Keyring
from agent_reach.credentials.signing_key import SigningKeys
from agent_reach.credentials.store import CredentialStore
from agent_reach.files.store import FileStore
from agent_reach.identity.access_tokens import AccessTokens
from agent_reach.identity.app_store import AppStore
from agent_reach.identity.authentication import Authenticator
from agent_reach.identity.erasures import Erasures
from agent_reach.identity.idp_store import IdpStore
from agent_reach.identity.operators import Operators
from agent_reach.identity.tenants import Tenants
from agent_reach.identity.user_store import UserStore
from agent_reach.ledger.retention import Periods
from agent_reach.ledger.store import Ledger
from agent_reach.ledger.watcher import Watcher
from agent_reach.limits.limiter import Limiter
from agent_reach.limits.store import LimitStore
from agent_reach.net.addresses import OffLimits
from agent_reach.observe.alerts import Alerts
from agent_reach.observe.reports import Reports
from agent_reach.observe.traces import Traces
from agent_reach.policy.sessions import SessionStore
from agent_reach.policy.store import PolicyStore
from agent_reach.schedules.store import ScheduleStore
from agent_reach.store.cipher import Cipher
from agent_reach.store.database import Database
from agent_reach.store.revision import Revision
from agent_reach.tasks.control import TaskControl
from agent_reach.tasks.notices import Notices
from agent_reach.tasks.reconciler import Reconciler
from agent_reach.tools.search.finder import Search


@dataclass(frozen=True, slots=True)
class Services:
    authenticator: Authenticator
    limits: LimitStore
    limiter: Limiter
    policies: PolicyStore
    sessions: SessionStore
    tracker: SessionTracker
    tenants: Tenants
    operators: Operators
    app_store: AppStore
    idp_store: IdpStore
    user_store: UserStore
    erasures: Erasures
    access_tokens: AccessTokens
    # Where OAuth clients' metadata documents may be, although they are private.
    client_origins: tuple[str, ...]
    off_limits: OffLimits
    # Where agents and browsers reach the gateway, with no slash at its end.
    public_url: str
    cipher: Cipher
    keyring: Keyring
    signing_keys: SigningKeys
    credential_store: CredentialStore
    catalog: Catalog
    registry: Registry
    drafts: Drafts
    controls: ReleaseControls
    release_store: ReleaseStore
    retention: Periods
    health: Health
    doctor: Doctor
    search: Search
    revision: Revision
    ledger: Ledger
    file_store: FileStore
    whole_results: WholeResults
    watcher: Watcher
    traces: Traces
    reports: Reports
    alerts: Alerts
    database: Database
    control: TaskControl
    approvals: Approvals
    task_files: TaskFiles
    notices: Notices
    reconciler: Reconciler
    breakers: Breakers
    schedules: ScheduleStore
    masker: Masker
    pipeline: Pipeline
    access_watch: AccessWatch
    list_watch: ListWatch
    turns: TenantTurns = field(default_factory=TenantTurns)
    unsent: Unsent = field(default_factory=Unsent)
