import io
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

from fedsched import FedschedError
from fedsched.client.databases import run_query
from tests.support.network import chain, eventually, free_port

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(scope="module")
def postgres():
    """The URL of a real PostgreSQL on loopback."""
    found = max(Path("/usr/lib/postgresql").glob("*/bin/postgres"), default=shutil.which("postgres"))
    programs = Path(found or pytest.skip("PostgreSQL is not installed (Debian: postgresql)")).parent
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    port = free_port()
    url = f"postgresql://me@127.0.0.1:{port}/postgres"
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quietly = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-D", folder, "-U", "me", "-A", "trust", "-E", "UTF8", "-N"],
            check=True,
            **quietly,
        )
        options = ["-D", folder, "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        server = subprocess.Popen(
            ["setpriv", "--pdeathsig", "QUIT", programs / "postgres", *options], **quietly
        )

        def ready():
            with suppress(psycopg.OperationalError), psycopg.connect(url):
                return True

        try:
            eventually(ready)
            yield url
        finally:
            server.send_signal(signal.SIGQUIT)
            server.wait(30)


def rows(party, name):
    return pq.read_table(
        io.BytesIO(party.request("GET", f"/tables/{name}/data?format=parquet").content)
    ).to_pylist()


def test_postgresql_values_arrive_unchanged(net, postgres):
    query = """
        SELECT '007' AS id, 9007199254740993 AS big, 0.1::float8 + 0.2 AS float, 12.50::numeric(6, 2) AS price,
            1 / 3.0 AS third, true AS flag, date '2024-02-29' AS day, timestamptz '2024-01-01 12:00+02' AS moment,
            '\\x00ff'::bytea AS raw, '{"a": 1}'::jsonb AS document, ARRAY[1, 2] AS list, '50% 男' AS text, NULL::int AS absent
    """
    result = net[9999].cli("table", "import", postgres, "import/types", "--query", query, "--replace")

    assert "at party 9999: 1 row" in result.stdout
    assert "'third' is stored as text" in result.stderr
    assert rows(net[9999], "import/types") == [
        {
            "id": "007",
            "big": 9007199254740993,
            "float": 0.1 + 0.2,
            "price": Decimal("12.50"),
            "third": "0.33333333333333333333",
            "flag": True,
            "day": date(2024, 2, 29),
            "moment": datetime(2024, 1, 1, 10, tzinfo=UTC),
            "raw": b"\x00\xff",
            "document": '{"a": 1}',
            "list": "{1,2}",
            "text": "50% 男",
            "absent": None,
        }
    ]


def test_mysql_values_arrive_unchanged_and_can_be_trained_on(net, mariadb):
    url, guest = mariadb.new_database(), net[9999]
    columns = "id INT(4) ZEROFILL, big BIGINT UNSIGNED, price DECIMAL(6, 2), at TIMESTAMP, raw BLOB, note TEXT, span TIME"
    mariadb.query(f"CREATE TABLE t ({columns}) CHARACTER SET utf8mb4", url)
    mariadb.query(
        "INSERT INTO t VALUES (7, 18446744073709551615, -9999.99, '2024-01-01 10:00', x'00ff', '50% 男', '26:00')",
        url,
    )

    guest.client.import_table(
        url, "import/types", query="SELECT * FROM t WHERE note LIKE '50%'", replace=True
    )

    assert rows(guest, "import/types") == [
        {
            "id": "0007",
            "big": 2**64 - 1,
            "price": Decimal("-9999.99"),
            "at": datetime(2024, 1, 1, 10),
            "raw": b"\x00\xff",
            "note": "50% 男",
            "span": "26:00:00",
        }
    ]
    read = {"uses": "reader", "with": {"table": "import/types"}}
    fit = {"uses": "data_transform", "inputs": {"data": "read.data"}, "with": {"columns": ["price"]}}
    job = guest.run(chain({"guest": [9999]}, read=read, fit=fit))
    assert guest.output(job["job_id"], "fit").split() == ["id,price", "0007,-9999.99"]


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_an_import_stores_all_or_nothing(net, request, kind):
    client, name = net[9999].client, f"import/{kind}"
    if kind == "mysql":
        mariadb = request.getfixturevalue("mariadb")
        url, many = mariadb.new_database(), "SELECT seq AS id, {} AS x FROM seq_1_to_25000"
        late_failure = many.format(
            "(SELECT 1 FROM seq_1_to_2 s WHERE s.seq = 1 OR seq_1_to_25000.seq > 24000)"
        )
        mariadb.query("CREATE TABLE kept (id INT)", url)
        writing = "INSERT INTO kept VALUES (1) RETURNING id"
    else:
        url, many = (
            request.getfixturevalue("postgres"),
            "SELECT seq AS id, {} AS x FROM generate_series(1, 25000) seq",
        )
        late_failure, writing = many.format("1 / (24000 - seq)"), "CREATE TABLE made (id int)"

    for query, complaint in (
        (late_failure, "says: (division by zero|Subquery returns more)"),
        ("SELECT 1 AS id UNION ALL SELECT 1", "is repeated"),
        ("SELEKT", "syntax"),
        (writing, "syntax|READ ONLY"),
    ):
        with pytest.raises(FedschedError, match=complaint):
            client.import_table(url, name, query=query)
    assert name not in [table["name"] for table in client.tables()]
    assert "Traceback" not in net[9999].log

    assert client.import_table(url, name, query=many.format("seq * 2"))["rows"] == 25000
    assert rows(net[9999], name)[-1] == {"id": "25000", "x": 50000}


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_database_that_is_down_is_named_and_its_password_is_not(net, scheme):
    address = f"127.0.0.1:{free_port()}/crm"
    result = net[9999].cli(
        "table", "import", f"{scheme}://me:hunter2@{address}", "a/b", "--query", "SELECT 1", status=1
    )
    assert address in result.stderr
    assert "hunter2" not in result.stderr


def test_a_query_runs_in_the_databases_own_time_zone(postgres):
    query = """
        SELECT at FROM unnest('{1890-01-01 00:00Z, 2024-01-31 15:00Z, 2024-01-31 17:00Z}'::timestamptz[]) at
        WHERE at < '2024-02-01'
    """
    with run_query(f"{postgres}?options=-cTimeZone%3DAsia/Shanghai", query) as result:
        assert next(result.batches())["at"].to_pylist() == [
            datetime(1890, 1, 1, tzinfo=UTC),
            datetime(2024, 1, 31, 15, tzinfo=UTC),
        ]


def test_a_mysql_float_is_refused_until_it_is_cast(mariadb):
    url = mariadb.new_database()
    mariadb.query("CREATE TABLE t (x FLOAT, y FLOAT(10, 2))", url)
    mariadb.query("INSERT INTO t VALUES (1234567, 1234567)", url)
    with pytest.raises(FedschedError, match=r"CAST\(x AS DOUBLE\)"), run_query(url, "SELECT * FROM t"):
        pass
    with run_query(url, "SELECT CAST(x AS DOUBLE) AS x, y FROM t") as result:
        assert next(result.batches()).to_pylist() == [{"x": 1234567, "y": 1234567}]


def test_an_import_takes_the_options_for_ids_and_numbers(net, postgres):
    query = "SELECT * FROM (VALUES ('A@b.org', '1,500'), ('a@B.org', '2,500')) t (mail, x)"
    options = ["--id-format", "email", "--duplicates", "last", "--thousands", ",", "--replace"]
    result = net[9999].cli("table", "import", postgres, "import/mail", "--query", query, *options)
    assert rows(net[9999], "import/mail") == [{"mail": "a@b.org", "x": 2500}]
    assert all(said in result.stderr for said in ("Rewrote 2 ids", "Dropped 1 row", "thousands"))
