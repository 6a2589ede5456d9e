"""One party, as its users see it."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol, Self
from urllib.parse import urlsplit

from fedsched.client.builder import JobBuilder
from fedsched.client.connection import TRANSFER_SECONDS, Connection, route
from fedsched.client.files import File, FilePath, name_of, read_text, reading, table_format
from fedsched.client.job import Job, Record
from fedsched.core.errors import Invalid, Unauthenticated
from fedsched.home import Home

if TYPE_CHECKING:
    import pyarrow

Source = File | Mapping[str, Any] | JobBuilder


class Frame(Protocol):
    """A pandas DataFrame, an Arrow table, or another library's frame."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Client:
    """Reaches the server of the party in `home`, or any `server` with a `token`.

    What is not given comes from FEDSCHED_HOME, FEDSCHED_SERVER and FEDSCHED_TOKEN. A refusal raises a
    `FedschedError`, which carries the reason and a hint.
    """

    def __init__(
        self, home: FilePath | None = None, *, server: str | None = None, token: str | None = None
    ) -> None:
        # A named home outranks a server in the environment, and then that server's token must stay unused.
        if not (home and not server and os.environ.get("FEDSCHED_SERVER")):
            token = token or os.environ.get("FEDSCHED_TOKEN")
        if server := named_server(home, server):
            # A home's token goes to some other address only if both were asked for.
            token = token or (_token_of(Home.at(home)) if home else None)
            certificate, remedy = None, "Check the address, and that the server is running."
        else:
            folder = Home.at(home)
            server, token = folder.server_url(), token or _token_of(folder)
            remedy = f"Start it with `fedsched serve --home {shlex.quote(str(folder.root))}`."
            certificate = folder.certificate()
        self._connection = Connection(server, token and token.strip(), remedy, certificate)

    def __repr__(self) -> str:
        return f"<Client of {self._connection.url}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def status(self) -> Record:
        return dict(self._get("status"))

    def components(self) -> Record:
        """The installed `components`, and the `broken` files that did not load."""
        return dict(self._get("components"))

    # Jobs

    def submit(
        self,
        job: Source | None = None,
        *,
        dsl: Source | None = None,
        conf: Source | None = None,
        pipeline: str | None = None,
        params: Mapping[str, Any] | None = None,
        assignments: Sequence[str] = (),
        name: str | None = None,
        experiment: str | None = None,
        priority: int | None = None,
        reuse: Job | str | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Submits a job, a stored `pipeline`, or FATE's `dsl` and `conf`. A job is a file, a dict or a JobBuilder.

        `params` holds typed values, and `assignments` the same as `KEY=VALUE` text. A second submit with
        the same `idempotency_key` returns the first one's job.
        """
        body = _request(job, dsl, conf, pipeline, params, assignments)
        body.update(name=name, experiment=experiment, priority=priority, reuse=reuse and _id_of(reuse))
        body.update(idempotency_key=idempotency_key)
        return Job(self._connection, self._connection.call("POST", "/jobs", body))

    def validate(
        self,
        job: Source | None = None,
        *,
        dsl: Source | None = None,
        conf: Source | None = None,
        pipeline: str | None = None,
        params: Mapping[str, Any] | None = None,
        assignments: Sequence[str] = (),
        name: str | None = None,
        experiment: str | None = None,
        priority: int | None = None,
        reuse: Job | str | None = None,
    ) -> Record:
        """Asks every party and creates nothing. Raises what `submit` would, with all the `faults`."""
        body = _request(job, dsl, conf, pipeline, params, assignments)
        body.update(name=name, experiment=experiment, priority=priority, reuse=reuse and _id_of(reuse))
        return dict(self._connection.call("POST", "/jobs/validate", body))

    def job(self, job_id: str, *, detail: bool = False) -> Job:
        """The job with this id or unique prefix; `last` is the newest."""
        return Job(self._connection, self._get("jobs", job_id, detail=detail))

    def jobs(
        self,
        *,
        experiment: str | None = None,
        status: str | None = None,
        partner: str | None = None,
        search: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        cursor: str | None = None,
        max_size: int | None = None,
    ) -> list[Job]:
        """Newest first, without their tasks. For the next page, give the last one's id as `cursor`.

        A time is a datetime, RFC 3339 text, or a duration ago such as `7d`. `search` is part of a job's id,
        name, experiment or user, in any case.
        """
        since, until = (
            each.astimezone().isoformat() if isinstance(each, datetime) else each for each in (since, until)
        )
        filters = {
            "experiment": experiment,
            "status": status,
            "partner": partner,
            "search": search,
            "since": since,
            "until": until,
        }
        records = self._get("jobs", **filters, cursor=cursor, max_size=max_size)
        return [Job(self._connection, record) for record in records]

    def compare(self, jobs: Sequence[Job | str] = (), *, experiment: str | None = None) -> list[Record]:
        """For each job, the `params` in which the jobs differ, and its `metrics`."""
        ids = [_id_of(job) for job in ([jobs] if isinstance(jobs, str | Job) else jobs)]
        return list(self._get("comparison", job=ids, experiment=experiment))

    def experiments(self) -> list[Record]:
        return list(self._get("experiments"))

    def gc(self, *, older_than: str | None = None, dry_run: bool = False) -> list[Record]:
        """Deletes the jobs that ended longer ago than `older_than` (`30d`), or the party's retention."""
        body = {"older_than": older_than, "dry_run": dry_run}
        return list(self._connection.call("POST", "/gc", body, read_seconds=TRANSFER_SECONDS))

    # Pipelines, each named as NAME or NAME@VERSION

    def upload_pipeline(self, job: Source, *, name: str | None = None, version: str | None = None) -> Record:
        """Stores a job as a new version of a pipeline; by default, under the next number."""
        body = {**_documents(job=job), "name": name, "version": version}
        return dict(self._connection.call("POST", "/pipelines", body))

    def pipelines(self) -> list[Record]:
        return list(self._get("pipelines"))

    def pipeline(self, name: str) -> Record:
        return dict(self._get("pipelines", name))

    def delete_pipeline(self, name: str) -> list[Record]:
        """Deletes the version named, or else all, and returns those."""
        return list(self._connection.call("DELETE", route("pipelines", name)))

    # Webhooks

    def add_webhook(self, url: str, *, events: Sequence[str] = (), allow_plain_http: bool = False) -> Record:
        """`events` are `job.ended` and `job.needs_approval`, by default both. The result has the `secret`."""
        body = {"url": url, "events": _listed(events) or None, "allow_plain_http": allow_plain_http}
        return dict(self._connection.call("POST", "/webhooks", body))

    def webhooks(self) -> list[Record]:
        return list(self._get("webhooks"))

    def remove_webhook(self, webhook_id: str) -> None:
        self._connection.call("DELETE", route("webhooks", webhook_id))

    # Tables

    def upload_table(
        self,
        source: File | Frame,
        name: str,
        *,
        id_column: str | None = None,
        no_id: bool = False,
        no_header: bool = False,
        ragged: bool = False,
        replace: bool = False,
        separator: str | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        sheet: str | None = None,
        skip_lines: int | None = None,
        text_columns: Sequence[str] = (),
    ) -> Record:
        """Stores a file or a frame as the table `NAMESPACE/NAME`. A frame's named index becomes its first column."""
        if not isinstance(source, str | os.PathLike) and (
            hasattr(source, "__arrow_c_stream__") or hasattr(source, "reset_index")
        ):
            from fedsched.client.streams import frame_stream

            source = frame_stream(source)
        query = {
            "id_column": id_column,
            "no_id": no_id,
            "no_header": no_header,
            "ragged": ragged,
            "replace": replace,
            "separator": separator,
            "encoding": encoding,
            "decimal": decimal,
            "sheet": sheet,
            "skip_lines": skip_lines,
            "text_column": _listed(text_columns),
        }
        with reading(source) as stream:
            return dict(self._connection.call("PUT", _table_route(name), query=query, upload=stream))

    def import_table(
        self,
        database_url: str,
        name: str,
        *,
        query: str,
        id_column: str | None = None,
        no_id: bool = False,
        replace: bool = False,
        text_columns: Sequence[str] = (),
    ) -> Record:
        """Stores the result of a query, which this process runs on PostgreSQL or MySQL."""
        from fedsched.client.databases import run_query
        from fedsched.client.streams import arrow_stream

        with run_query(database_url, query) as result:
            rows = arrow_stream(result.schema, result.batches())
            stored = self.upload_table(
                rows, name, id_column=id_column, no_id=no_id, replace=replace, text_columns=text_columns
            )
        return {**stored, "notes": result.notes + stored["notes"]}

    def tables(self) -> list[Record]:
        return list(self._get("tables"))

    def table(self, name: str) -> Record:
        return dict(self._connection.call("GET", _table_route(name)))

    def download_table(self, name: str, target: File, *, raw: bool = False) -> None:
        """Writes Parquet if the target's name says so, else CSV.

        Unless `raw`, CSV text that a spreadsheet would run as a formula is defused.
        """
        query = {"format": table_format(target), "raw": raw}
        self._connection.download(f"{_table_route(name)}/data", query, target)

    def read_table(self, name: str) -> "pyarrow.Table":
        """The table's rows, in memory. Its `to_pandas()` gives a DataFrame."""
        return self._connection.table(f"{_table_route(name)}/data", {})

    def delete_table(self, name: str) -> None:
        self._connection.call("DELETE", _table_route(name))

    # Models, each named by its version or by the job that trained it

    def models(self) -> list[Record]:
        return list(self._get("models"))

    def model(self, model: str) -> Record:
        return dict(self._get("models", model))

    def predict(self, model: Job | str, tables: Sequence[str] | Mapping[str, str] = ()) -> Job:
        """Scores new tables, given as `[PARTY=]NAMESPACE/NAME` or as a dict by party."""
        if isinstance(tables, Mapping):
            tables = [f"{party_id}={table}" for party_id, table in tables.items()]
        record = self._connection.call(
            "POST", route("models", _id_of(model), "predict"), {"tables": _listed(tables)}
        )
        return Job(self._connection, record)

    def export_model(self, model: str, target: File) -> None:
        """Writes this party's share of the model as a zip archive."""
        self._connection.download(route("models", model, "archive"), {}, target)

    def import_model(self, source: File) -> Record:
        with reading(source) as stream:
            return dict(self._connection.call("POST", "/models", upload=stream))

    def delete_model(self, model: str) -> None:
        self._connection.call("DELETE", route("models", model))

    # Partners

    def card(self) -> Record:
        """This party's id, URL and public key, for its partners' `add_peers`."""
        return dict(self._get("card"))

    def add_peers(
        self,
        cards: list[Record],
        url: str | None = None,
        *,
        ca_pem: str | None = None,
        client_cert: str | None = None,
        client_key: str | None = None,
        proxy: str | None = None,
        allow_plain_http: bool = False,
    ) -> list[Record]:
        """`ca_pem` is a certificate's text; `client_cert` and `client_key` are absolute paths at the server."""
        body = {"cards": cards, "url": url, "proxy": proxy, "allow_plain_http": allow_plain_http}
        body.update(ca_pem=ca_pem, client_cert=client_cert, client_key=client_key)
        return list(self._connection.call("POST", "/peers", body))

    def rotate_key(self) -> Record:
        """The new key's `fingerprint`, the peers that were `told`, and those still `pending`."""
        return dict(self._connection.call("POST", "/key/rotate"))

    def peers(self) -> list[Record]:
        return list(self._get("peers"))

    def check_peers(self, party_id: str | None = None) -> list[Record]:
        """Tests the link to one peer, or to all, in both directions."""
        return list(self._connection.call("POST", "/peers/check", {"party_id": party_id}))

    def remove_peer(self, party_id: str) -> None:
        self._connection.call("DELETE", route("peers", party_id))

    def grant(
        self,
        peer: str,
        *,
        tables: Sequence[str] = (),
        components: Sequence[str] = (),
        show: Sequence[str] = (),
        until: str | None = None,
    ) -> Record:
        """Lets a peer's jobs use the tables and components that match these globs, without approval."""
        body = {"tables": _listed(tables), "components": _listed(components), "show": _listed(show)}
        return dict(self._connection.call("POST", "/grants", {"peer": peer, "until": until, **body}))

    def grants(self) -> list[Record]:
        return list(self._get("grants"))

    def remove_grant(self, grant_id: str | int) -> None:
        self._connection.call("DELETE", route("grants", grant_id))

    def peer_catalog(self, party_id: str) -> Record:
        """The `components` and `tables` that a peer has agreed to show this party."""
        return dict(self._get("peers", party_id, "catalog"))

    # Users

    def enable_flow(self) -> Record:
        """Serves FATE's own clients, and returns what their `init` needs. Asked again, it gives the same key."""
        address = urlsplit(self._connection.url)
        port = address.port or (443 if address.scheme == "https" else 80)
        return {**self._connection.call("PUT", "/flow"), "ip": address.hostname, "port": port}

    def disable_flow(self) -> None:
        self._connection.call("DELETE", "/flow")

    def flow_status(self) -> Record:
        return dict(self._get("flow"))

    def create_token(self, name: str, role: str) -> Record:
        """The role is viewer, submitter or admin. The record's `token` cannot be had again."""
        return dict(self._connection.call("POST", "/tokens", {"name": name, "role": role}))

    def tokens(self) -> list[Record]:
        return list(self._get("tokens"))

    def revoke_token(self, name: str) -> None:
        self._connection.call("DELETE", route("tokens", name))

    def dashboard_link(self) -> str:
        """Signs one browser in to the dashboard with this client's role, once, within two minutes."""
        return f"{self._connection.url}/{self._connection.call('POST', '/sign-in-links')['link']}"

    # The audit record

    def audit(
        self,
        *,
        job: str | None = None,
        actor: str | None = None,
        action: str | None = None,
        before: int | None = None,
        max_size: int | None = None,
    ) -> list[Record]:
        """Entries, newest first. `before` is an entry's number."""
        return list(self._get("audit", job=job, actor=actor, action=action, before=before, max_size=max_size))

    def verify_audit(self, head: str | None = None) -> Record:
        """`ok` is false if an entry was changed or removed, or the `head` hash noted earlier is gone."""
        return dict(
            self._connection.call(
                "GET", "/audit/verification", query={"head": head}, read_seconds=TRANSFER_SECONDS
            )
        )

    def _get(self, *segments: str, **query: Any) -> Any:
        return self._connection.call("GET", route(*segments), query=query)


def named_server(home: FilePath | None, server: str | None) -> str | None:
    """The server to use in place of a home's own, if any."""
    return server or (None if home else os.environ.get("FEDSCHED_SERVER"))


def _token_of(home: Home) -> str:
    try:
        return home.token_file.read_text(encoding="ascii", errors="replace")
    except OSError as error:
        raise Unauthenticated(
            f"The token in {home.token_file} cannot be read: {error.strerror}.",
            "Run as the party's own user, or give a token with --token.",
        ) from None


def _id_of(job: Job | str) -> str:
    return job.job_id if isinstance(job, Job) else job


def _listed(names: Sequence[str]) -> list[str]:
    """A lone string is one name. Taken letter by letter, `demo/*` would grant `*`."""
    return [names] if isinstance(names, str) else list(names)


def _table_route(name: str) -> str:
    parts = name.split("/")
    if len(parts) != 2 or not all(parts):
        raise Invalid(f"{name!r} is not a table's name.", "Write it as NAMESPACE/NAME, like demo/customers.")
    return route("tables", *parts)


def _request(
    job: Source | None,
    dsl: Source | None,
    conf: Source | None,
    pipeline: str | None,
    params: Mapping[str, Any] | None,
    assignments: Sequence[str],
) -> Record:
    if sum(source is not None for source in (job, conf, pipeline)) != 1 or (dsl is not None and conf is None):
        raise Invalid("Give one of: a job, a pipeline, or FATE's dsl and conf.")
    return {
        **_documents(job=job, dsl=dsl, conf=conf),
        "pipeline": pipeline,
        "params": params,
        "assignments": _listed(assignments),
    }


def _documents(**sources: Source | None) -> Record:
    body: Record = {}
    for key, source in sources.items():
        if isinstance(source, JobBuilder):
            body[key] = source.to_dict()
        elif isinstance(source, Mapping):
            body[key] = source if key == "job" else json.dumps(dict(source))
        elif source is not None:
            body[key], body[f"{key}_file"] = read_text(source), name_of(source)
    return body
