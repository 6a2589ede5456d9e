"""Parses a database URL, and makes SQLite or MySQL connections from it."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

import peewee

from fedsched.core.errors import Invalid, TooLarge, Unavailable

# MySQL ends a writer's session once it is silent for this long, even in mid-statement. That frees the write
# lock of a node that was paused or cut off inside a transaction.
MYSQL_SILENCE_MAX_S = 5
_SILENCE_VARIABLES = ("wait_timeout", "net_read_timeout", "net_write_timeout")
_MEASURED_FROM_CHARACTERS = 100_000
_TLS_FILES = ("ssl_ca", "ssl_cert", "ssl_key")
_MYSQL_OPTIONS = ("unix_socket", *_TLS_FILES)


class _MySQL(peewee.MySQLDatabase):
    """A MySQL connection that refuses oversized statements before it sends them."""

    def _connect(self) -> Any:
        try:
            return super()._connect()  # type: ignore[misc]
        except OSError as error:  # The driver wraps the network's errors, but not those of its TLS files.
            files = [
                f"{name} ({self.connect_params[name]})" for name in _TLS_FILES if name in self.connect_params
            ]
            raise Unavailable(
                f"The database URL's {' or '.join(files)} cannot be used: {error.strerror}.",
                "Name PEM files that the server can read, by their absolute paths.",
                code="database",
            ) from None

    def execute_sql(self, sql: str, params: Any = None) -> Any:
        """MySQL hangs up on a statement that is too long. That would look like an outage, and be tried for ever."""
        if params and sum(len(each) for each in params if isinstance(each, str)) > _MEASURED_FROM_CHARACTERS:
            cursor = super().execute_sql("SELECT @@max_allowed_packet")
            (limit,), size = cursor.fetchone(), len(cursor.mogrify(sql, params).encode()) + 1
            if size >= limit:
                raise TooLarge(
                    f"The party's database takes {limit} bytes at once, and this needs {size}.",
                    "Make it smaller, or have that database's `max_allowed_packet` raised.",
                )
        return super().execute_sql(sql, params)


class Target:
    """A parsed database URL, which makes connections. As text it never shows the password."""

    def __init__(self, url: str, folder: Path) -> None:
        forms = "Write sqlite:///FILE or mysql://USER:PASSWORD@HOST:PORT/NAME, with odd characters %-encoded."
        try:
            self._parts = parts = urlsplit(url)
            self._port = parts.port or 3306
        except ValueError:
            raise Invalid("The setting `database` is not a URL.", forms) from None
        self._options = dict(parse_qsl(parts.query))
        self.name = unquote(parts.path[1:])
        self.is_mysql = parts.scheme in ("mysql", "mariadb", "mysql+pymysql")
        if not self.name or not (
            parts.hostname if self.is_mysql else parts.scheme == "sqlite" and not parts.netloc
        ):
            raise Invalid("The setting `database` names no database that fedsched can use.", forms)
        if unknown := sorted(self._options.keys() - (_MYSQL_OPTIONS if self.is_mysql else ())):
            raise Invalid(
                f"The database URL has no option {unknown[0]!r}.", f"MySQL takes {', '.join(_MYSQL_OPTIONS)}."
            )
        self.file = folder / self.name

    def __str__(self) -> str:
        return f"mysql://{self._parts.hostname}:{self._port}/{self.name}" if self.is_mysql else str(self.file)

    def connection(self, writer: bool = False) -> peewee.Database:
        """Not yet open. One thread at a time may use it, whichever that is."""
        if not self.is_mysql:
            # With `synchronous` at full, a commit that was acknowledged survives a power cut too.
            pragmas = {"journal_mode": "wal", "synchronous": "full"}
            return peewee.SqliteDatabase(
                str(self.file),
                thread_safe=False,
                autoconnect=False,
                check_same_thread=False,
                pragmas=pragmas,
                timeout=30,
            )
        options: dict[str, Any] = dict(self._options)
        if "ssl_ca" in options:
            options.update(ssl_verify_cert=True, ssl_verify_identity=True)
        if writer:
            limits = ", ".join(f"{name} = {MYSQL_SILENCE_MAX_S}" for name in _SILENCE_VARIABLES)
            options["init_command"] = f"SET SESSION {limits}"
        else:
            # A reader needs one snapshot, whatever the server's default is. The writer has its lock.
            options["init_command"] = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        return _MySQL(
            self.name,
            thread_safe=False,
            autoconnect=False,
            field_types={"TEXT": "LONGTEXT"},
            host=self._parts.hostname,
            port=self._port,
            user=unquote(self._parts.username or ""),
            password=unquote_to_bytes(self._parts.password or ""),  # Text would be sent as Latin-1.
            connect_timeout=5,
            read_timeout=60,
            write_timeout=60,
            **options,
        )
