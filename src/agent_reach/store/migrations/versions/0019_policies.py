"""Each tenant's policy."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.create_table(
        "tenant_policy",
        sa.Column("tenant", sa.Text(), sa.ForeignKey("tenant.name"), primary_key=True),
        sa.Column("document", sa.Text(), nullable=False),
        sa.Column("salt", sa.Text(), nullable=False),
    )
