"""A real MariaDB, or Oracle's MySQL, on loopback, started from a temporary folder."""

import os
import shutil
import signal
import subprocess
from contextlib import closing, suppress
from urllib.parse import quote

import pymysql
import pytest

from tests.support.network import eventually, free_port

PASSWORD = "s3cret:@/word"


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or pytest.skip(f"{name} is not installed (Debian: mariadb-server)")


class MariaDB:
    def __init__(self, folder, durable=False, mysqld=None):
        self.port = free_port()
        self.process = None
        self._log = folder / "mariadb.log"
        self._databases = 0
        options = [
            "--no-defaults",
            f"--datadir={folder / 'data'}",
            f"--tmpdir={folder}",
            "--innodb-redo-log-capacity=16M" if mysqld else "--innodb-log-file-size=16M",
            # At 2 the log still reaches the kernel at each commit, which is enough when only the process dies.
            f"--innodb-flush-log-at-trx-commit={1 if durable else 2}",
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        account = folder / "account.sql"
        account.write_text(
            f"CREATE USER IF NOT EXISTS fedsched@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
            "GRANT ALL ON *.* TO fedsched@'127.0.0.1' WITH GRANT OPTION;\n"
        )
        if mysqld:
            program = shutil.which(mysqld) or pytest.fail(f"{mysqld} is not there: name it with --mysqld")
            version = subprocess.check_output([program, "--version"], text=True)
            assert "MariaDB" not in version, f"{program} is MariaDB: name Oracle's server with --mysqld"
            install = [program, *options, "--initialize-insecure"]
            # Its X protocol would listen on every address.
            options += ["--mysqlx=OFF", "--skip-log-bin", "--performance-schema=OFF"]
        else:
            program = _program("mariadbd")
            install = [_program("mariadb-install-db"), *options, "--skip-test-db", "--skip-name-resolve"]
        self._plain = not mysqld  # Oracle's server wants TLS for an account's first login.
        self._command = [
            *("setpriv", "--pdeathsig", "KILL", program, *options),
            *("--bind-address=127.0.0.1", f"--port={self.port}", "--skip-name-resolve"),
            # Relative to the data folder, since a socket's path has to be short.
            *("--socket=mariadb.sock", f"--init-file={account}"),
        ]
        installed = subprocess.run(
            install,
            capture_output=True,
            text=True,
            check=False,
        )
        assert installed.returncode == 0, installed.stdout + installed.stderr

    def start(self):
        if self.process is None or self.process.poll() is not None:
            with self._log.open("a") as log:
                self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
            eventually(self._ready, 60, self._log.read_text)
        return self

    def _ready(self):
        assert self.process.poll() is None, self._log.read_text()
        with suppress(pymysql.OperationalError):
            return self.query("SELECT 1")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(60)

    def connect(self, url=None):
        """`url` is one that `new_database` gave."""
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="fedsched",
            password=PASSWORD,
            database=url and url.rpartition("/")[2],
            autocommit=True,
            ssl_disabled=self._plain,
        )

    def query(self, sql, url=None):
        with closing(self.connect(url)) as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall()

    def new_database(self):
        """Returns its URL."""
        self._databases += 1
        name = f"party{self._databases}"
        self.query(f"CREATE DATABASE {name}")
        return f"mysql://fedsched:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{name}"
