"""A step at parties that have 100,000 finished jobs stored."""

import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from benchmarks.parties import parties, run
from benchmarks.report import Figure
from benchmarks.scheduling import timing
from fedsched.db.connections import Target
from fedsched.settings import load_settings
from tests.support.mariadb import MariaDB

STORED = 100_000
# The tables that keep rows of a finished job, each with its serial key.
TABLES = {"job": "id", "spec": "id", "task": "id", "audit_entry": "number"}


def on_sqlite():
    yield _compare(f"SQLite {sqlite3.sqlite_version}")


def on_mariadb():
    with tempfile.TemporaryDirectory() as folder:
        server = MariaDB(Path(folder), durable=True).start()
        try:
            yield _compare("MariaDB", database=server.new_database)
        finally:
            server.stop(signal.SIGKILL)


def _compare(name, **settings):
    with parties(3, **settings) as empty, parties(3, **settings) as full:
        job_id = run(timing.initiator(full), timing.job_of(full, 1))
        full.agreed(job_id)
        for party in full:
            party.stop()
            store_copies(party, job_id, STORED)
        full.start()
        empty_s, full_s = timing.steps_in_turns_s(empty, full)
    times = f"{full_s * 1e3:.1f} ms against {empty_s * 1e3:.1f}"
    return Figure(f"A step with 100,000 jobs stored, on {name}: {times}", full_s / empty_s, "×", 1.3)


def store_copies(party, job_id, count):
    """Copies a finished job's rows under new ids, since running so many would take an hour."""
    with closing(Target(load_settings(party.home).database, party.home.root).connection()) as db:
        db.connect()
        for table, key in TABLES.items():
            cursor = db.execute_sql(f"SELECT * FROM {table} WHERE job_id = {db.param}", [job_id])
            names = [column[0] for column in cursor.description]
            rows = [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]
            [(last,)] = db.execute_sql(f"SELECT MAX({key}) FROM {table}").fetchall()
            copies = (
                {
                    **row,
                    "job_id": f"{number * 2654435761 % 2**32:08x}-copy",
                    key: last + 1 + number * len(rows) + i,
                }
                for number in range(count)
                for i, row in enumerate(rows)
            )
            columns, places = ", ".join(f"`{name}`" for name in names), ", ".join([db.param] * len(names))
            with db.atomic():
                db.cursor().executemany(
                    f"INSERT INTO {table} ({columns}) VALUES ({places})",
                    [list(row.values()) for row in copies],
                )
