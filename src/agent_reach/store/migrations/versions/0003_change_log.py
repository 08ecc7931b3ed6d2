"""What each change touched, and the nonces of nodes that have no Redis."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "change_log",
        sa.Column("revision", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("previous", sa.BigInteger(), nullable=False),
        sa.Column("changed", sa.Text(), nullable=False),
    )
    op.create_index("connector_by_serial", "connector", ["serial"])
    op.create_table(
        "nonce",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("expires_at", sa.Double(), nullable=False),
    )
    op.create_index("nonce_expiries", "nonce", ["expires_at"])
