"""How far each data key has come in sealing what is stored, and the key with which each node seals."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("data_key", sa.Column("resealing", sa.Text()))
    op.add_column("node", sa.Column("data_key", sa.Text()))
    op.create_table("filler", sa.Column("zeros", sa.Text(), nullable=False))
