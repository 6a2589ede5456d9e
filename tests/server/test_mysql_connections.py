"""How a party connects to MySQL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest

from fedsched.core.errors import Unavailable
from fedsched.db import binding, schema
from fedsched.db.connections import Target
from fedsched.db.database import Database
from fedsched.db.pool import MYSQL_READERS_MAX
from tests.support.network import free_port


@pytest.mark.slow
def test_many_readers_share_a_bounded_number_of_connections(mariadb, database, tmp_path):
    together = threading.Barrier(100)

    def read(_):
        together.wait(30)
        with db.read():
            return binding.connection.get().execute_sql("SELECT CONNECTION_ID(), SLEEP(0.05)").fetchone()[0]

    with closing(Database(Target(mariadb.new_database(), tmp_path))) as db, ThreadPoolExecutor(100) as pool:
        assert 1 < len(set(pool.map(read, range(200)))) <= MYSQL_READERS_MAX


@pytest.mark.slow
@pytest.mark.parametrize("password", ["pässwort", quote("密码 ä")])
def test_a_password_may_hold_any_letter(mariadb, database, tmp_path, password):
    name = mariadb.new_database().rpartition("/")[2]
    plain = "密码 ä" if "%" in password else password
    mariadb.query(f"CREATE USER {name}@'127.0.0.1' IDENTIFIED BY '{plain}'")
    mariadb.query(f"GRANT ALL ON {name}.* TO {name}@'127.0.0.1'")
    target = Target(f"mysql://{name}:{password}@127.0.0.1:{mariadb.port}/{name}", tmp_path)
    schema.prepare(target, "9999")
    assert schema.damage(target) is None


@pytest.mark.parametrize("content", [None, "no certificate"])
def test_an_authority_that_cannot_be_read_is_named_at_once(tmp_path, content):
    if content:
        (tmp_path / "ca.pem").write_text(content)
    target = Target(f"mysql://me@127.0.0.1:{free_port()}/state?ssl_ca={tmp_path}/ca.pem", tmp_path)
    with pytest.raises(Unavailable, match=r"ssl_ca \(.*ca\.pem\) cannot be used"):
        schema.prepare(target, "9999", patience_s=600)
