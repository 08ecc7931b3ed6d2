"""What a copy of the database must not honour: its original may have revoked or spent any of it since."""

from sqlalchemy import delete

from agent_reach.identity.access_tokens import remove_consents
from agent_reach.store.database import Transaction
from agent_reach.store.tables import (
    agent_session,
    connection_link,
    console_pass,
    oauth_consent,
    portal_session,
)


def sign_everybody_out(tx: Transaction, before: float) -> int:
    """A new sign-in replaces each of these. Says how many OAuth consents, given by that time, have ended."""
    tx.change(delete(portal_session))
    tx.change(delete(connection_link))
    # One may have read something since, of which the copy knows nothing.
    tx.change(delete(agent_session))
    tx.change(delete(console_pass).filter_by(kind="session"))
    return remove_consents(tx, oauth_consent.c.created_at <= before)
