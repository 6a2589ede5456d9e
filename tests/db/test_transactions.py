"""Outages, lasting errors and savepoints, on whichever database the tests use."""

import sqlite3
from contextlib import closing

import peewee
import pytest

from fedsched.core.errors import Unavailable
from fedsched.core.tasks import TaskKey
from fedsched.db import binding, schema
from fedsched.db.connections import Target
from fedsched.db.database import Database, is_outage
from fedsched.db.models import Metric, Node
from fedsched.operation.data.results import add_metrics


@pytest.fixture(scope="module")
def _db(database, tmp_path_factory):
    target = Target(database() if database else "sqlite:///state.db", tmp_path_factory.mktemp("db"))
    schema.prepare(target, "9999")
    with closing(Database(target)) as db:
        yield db


@pytest.fixture
def db(_db):
    with _db.write():
        Node.delete().execute()
    return _db


def add(name):
    Node.create(id=name, name=name, address="", beats=0)


def added(db):
    with db.read():
        return sorted(node.id for node in Node.select())


def sql(statement):
    return binding.connection.get().execute_sql(statement)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: add("kept"),
        lambda: add("\ud800"),
        lambda: sql("SELECT nothing_at_all FROM node"),
        lambda: Node.update(beats=2**64).execute(),
    ],
    ids=["a repeated key", "a lone surrogate", "an unknown column", "too large a number"],
)
def test_an_error_that_would_come_again_is_no_outage_and_undoes_only_its_savepoint(db, mistake):
    ran = []
    with db.write() as transaction, db.savepoint():
        add("kept")
        with pytest.raises((peewee.PeeweeException, ValueError, OverflowError)) as raised, db.savepoint():
            with db.savepoint():
                add("undone")
                transaction.after_commit.append(lambda: ran.append("undone"))
            mistake()
        transaction.after_commit.append(lambda: ran.append("kept"))
    assert not is_outage(raised.value)
    assert added(db) == ran == ["kept"]


def test_an_outage_undoes_the_whole_transaction_and_the_next_one_works(db):
    with pytest.raises(Unavailable) as raised, db.write():
        add("undone")
        with db.savepoint():
            sql("KILL CONNECTION_ID()" if db.target.is_mysql else "PRAGMA max_page_count = 1")
            sql("INSERT INTO node (id, name, address, beats) VALUES ('large', zeroblob(9999999), '', 0)")
    assert is_outage(raised.value)
    with db.write():
        add("kept")
    assert added(db) == ["kept"]


@pytest.mark.sqlite_only
def test_many_metrics_fit_the_999_variables_of_an_old_sqlite(db):
    with db.write():
        binding.connection.get().connection().setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        add_metrics(TaskKey("job", "step", 0, "guest", "9999"), [("loss", 0.5, n) for n in range(200)])
        assert Metric.select().count() == 200
