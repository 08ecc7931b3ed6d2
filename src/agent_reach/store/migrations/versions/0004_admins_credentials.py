"""Whether an admin set each credential, and chose each origin that it may go to."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # A credential that is already there counts as an admin's, which is the safe guess.
    for table in ("credential", "credential_origin"):
        op.add_column(table, sa.Column("by_admin", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.execute(
        "UPDATE credential_origin SET by_admin = false WHERE (tenant, credential) IN ("
        "SELECT tenant, subject FROM audit WHERE change = 'credential.tie' "
        "AND actor NOT IN (SELECT name FROM operator WHERE admin))"
    )
