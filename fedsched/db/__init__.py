"""The schema, its migrations, and connections to SQLite and MySQL."""

import sys

# peewee loads every driver that it finds. PostgreSQL's is installed for `table import` only, and would cost
# each server a tenth of its start-up.
if "psycopg" not in sys.modules:
    sys.modules["psycopg"] = None  # type: ignore[assignment]
    try:
        import peewee  # noqa: F401
    finally:
        del sys.modules["psycopg"]
