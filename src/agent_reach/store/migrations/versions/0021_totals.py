"""The sums of a policy's totals."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.create_table(
        "total_sum",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "total_entry",
        sa.Column("task_id", sa.Text(), primary_key=True),
        sa.Column("sum_id", sa.Text(), primary_key=True),
        sa.Column("sealed", sa.Text(), nullable=False),
        sa.Column("since", sa.Double(), nullable=False),
    )
    op.create_index("total_entry_by_age", "total_entry", ["sum_id", "since"])
