"""Keeps a node of release 0.1.0 from changing anything, if it was cut off during the upgrade and comes back.

It would store values in the clear, and claim callbacks and slots that it cannot serve. SQLite needs no fence,
as even a frozen process holds the home's lock.
"""

from alembic import op

revision = "0025"
down_revision = "0024"

_ITS_TABLES = """alert app audit callback connector connector_version console_pass credential
credential_origin data_key evidence notice operator revision schedule secret stat task tenant tenant_limits
trace workflow_run workflow_step"""


def upgrade() -> None:
    if op.get_bind().dialect.name != "postgresql":
        return
    # That release takes this class of error for an outage, and refuses the call as `unavailable`.
    op.execute(
        "CREATE FUNCTION refuse_release_0_1() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN "
        "RAISE object_not_in_prerequisite_state USING MESSAGE = "
        "'the database has been upgraded: stop this node, and upgrade Agent-Reach'; END$$"
    )
    for table in _ITS_TABLES.split():
        op.execute(
            f"CREATE TRIGGER fence BEFORE INSERT OR UPDATE OR DELETE ON {table} FOR EACH STATEMENT "
            "WHEN (current_setting('application_name') = 'agent-reach store') "
            "EXECUTE FUNCTION refuse_release_0_1()"
        )
