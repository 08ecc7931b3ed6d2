"""The console's forms that were sent, so that one that is sent twice acts once."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "console_form",
        sa.Column("key_hash", sa.Text(), primary_key=True),
        sa.Column("answer", sa.Text()),
        sa.Column("sent_at", sa.Double(), nullable=False, index=True),
    )
