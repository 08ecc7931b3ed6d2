"""Which PostgreSQL server writes the database."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.create_table(
        "primary_server",
        sa.Column("cluster", sa.Text(), primary_key=True),
        sa.Column("timeline", sa.BigInteger(), nullable=False),
        sa.Column("synchronous", sa.Boolean(), nullable=False),
    )
