"""What agents' sessions have called and know."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "agent_session",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("app_id", sa.Text(), nullable=False),
        sa.Column("user_key", sa.Text(), index=True),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False, index=True),
    )
    op.create_index("agent_session_by_app", "agent_session", ["app_id", "expires_at"])
    op.create_table(
        "session_fact",
        sa.Column(
            "session", sa.Text(), sa.ForeignKey("agent_session.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("fact", sa.Text(), primary_key=True),
    )
