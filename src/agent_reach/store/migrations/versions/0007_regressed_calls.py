"""The count of calls that a canary rejected, and that the stable version would have taken."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("stat", sa.Column("regressed", sa.BigInteger(), nullable=False, server_default="0"))
