"""Server settings that some of our statements need, changed so that no later statement sees them."""

from collections.abc import Iterator
from contextlib import contextmanager

from .connections import Connection

_NO_TIMEOUTS = (  # through pg_settings, since servers before 17 have no transaction_timeout
    "SELECT set_config(name, '0', {local}) FROM pg_settings"
    " WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout');"
)

# These two last until their transaction ends.
NO_TIMEOUTS = _NO_TIMEOUTS.format(local="true")
# The server quotes the schema's name. The cast raises if the role may not use it, which a search path hides.
FIND_PGVECTOR = (
    "SELECT set_config('search_path', current_setting('search_path') || ',' || extnamespace::regnamespace,"
    " true), (extnamespace::regnamespace || '.vector')::regtype FROM pg_extension WHERE extname = 'vector';"
)


@contextmanager
def no_session_timeouts(connection: Connection) -> Iterator[None]:
    """Lift the timeouts for VACUUM, which cannot run in a transaction.

    A pooler, which gives its clients made-up process ids, could lend the changed session to another program.
    So behind one they stay.
    """
    if connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,):
        yield
        return
    try:
        connection.execute(_NO_TIMEOUTS.format(local="false"))
        yield
    finally:
        if not connection.closed:
            connection.execute("RESET ALL")  # to what the URL, the role and the database set
