"""Backups of real parties, and how their partners fare after a restore."""

import json
import shutil
import stat
import zipfile
from contextlib import closing, contextmanager

import pytest

from fedsched import server
from fedsched.core.errors import FedschedError
from fedsched.db import dump, schema
from fedsched.db.connections import Target
from fedsched.db.database import Database
from fedsched.db.models import MODELS, Outbox
from fedsched.home import Home
from fedsched.operation.backup.archive import DATABASE, MANIFEST
from fedsched.settings import load_settings
from tests.support.network import TWO, Network, chain, eventually, running, starts

pytestmark = pytest.mark.slow

TABLE = "id,name\n007,Zoë 🙂\n8,O'Neil\\\n"
FITTER = """
    from fedsched import component

    @component("fitter", inputs=["data"], outputs=["data"], talks=[])
    def fitter(ctx):
        print("fitting")
        ctx.metric("third", 1 / 3)
        ctx.save_model({"weight": 0.5})
        ctx.output("data", ctx.input("data"))
"""
TRAINING = {
    "parties": TWO,
    "steps": {
        "read": {"uses": "reader", "with": {"table": "t/people"}},
        "fit": {"uses": "fitter", "inputs": {"data": "read.data"}},
    },
}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("pair"), ("9999", "10000"), heartbeat=0.3)
    try:
        network.install("fitter", FITTER)
        for party in network.start():
            party.upload("t/people", TABLE)
        network.trained = network[9999].run(TRAINING)["job_id"]
        network.agreed(network.trained)
        yield network
    finally:
        network.close()


@pytest.fixture(scope="module")
def backup(pair, tmp_path_factory):
    file = tmp_path_factory.mktemp("backup") / "guest.zip"
    assert pair[9999].cli("backup", file, "-o", "json").json["missing"] == []
    return file


def rows(home):
    with closing(Database(Target(load_settings(home).database, home.root))) as db, db.read():
        return {
            model: list(model.select().order_by(*model._meta.get_primary_keys()).dicts()) for model in MODELS
        }


def replace(party, file, *options):
    """The party's disk is lost, and it is made anew from the file."""
    party.kill()
    shutil.rmtree(party.home.root)
    return party.cli("restore", file, *options, "-o", "json")


def rewritten(backup, file, change):
    """`change` gets the manifest and the members."""
    with zipfile.ZipFile(backup) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(manifest := json.loads(members[MANIFEST]), members)
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in {**members, MANIFEST: json.dumps(manifest)}.items():
            archive.writestr(name, content)
    return file


def test_a_party_goes_to_mysql_and_back_with_all_it_had(pair, backup, mariadb, tmp_path):
    guest, job_id = pair[9999], pair.trained

    def seen():
        lists = [guest.get(path) for path in ("/card", "/peers", "/grants", "/tables", "/models")]
        metrics = guest.get(f"/jobs/{job_id}/metrics")
        return *lists, guest.job(job_id), metrics, guest.output(job_id, "fit")

    def files():
        found = [*guest.home.root.glob("data/*/**/*"), *guest.home.components.glob("*.py")]
        return {path: path.read_bytes() for path in found if path.is_file()}

    before, files_before = seen(), files()
    assert {path.suffix for path in files_before} >= {".arrow", ".log", ".guest", ".py"}
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600

    restored = replace(guest, backup, "--database", mariadb.new_database())
    assert "Review peers, grants and tokens" in restored.stderr
    for secret in (guest.home.key_file, guest.home.token_file, guest.home.settings_file):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    guest.start()
    assert (seen(), files()) == (before, files_before)

    server.back_up(guest.home, tmp_path / "mysql.zip")
    with zipfile.ZipFile(tmp_path / "mysql.zip") as archive:
        assert b"mysql://" not in archive.read(MANIFEST)
    assert replace(guest, tmp_path / "mysql.zip").json["database"].endswith("fedsched.db")
    guest.start()
    assert (seen(), files()) == (before, files_before)
    guest.run(TRAINING)


@pytest.mark.parametrize("lost", ["9999", "10000"], ids=["initiator", "member"])
def test_partners_converge_on_the_ending_of_a_restored_party(pair, tmp_path, lost):
    guest, party, gate = pair[9999], pair[lost], tmp_path / "gate"
    (other,) = [each for each in pair if each is not party]
    job = chain(first={"with": {"notes": str(tmp_path)}}, second={"with": {"gate": str(gate)}})
    known = guest.submit(job)
    for each in pair:
        each.until(known, running("second"))
    server.back_up(party.home, tmp_path / "backup.zip")
    unknown = guest.submit(chain(only={"with": {"gate": str(gate)}}))
    other.until(unknown, running("only"))

    assert replace(party, tmp_path / "backup.zip").json["ended_jobs"] == [known]
    party.start()
    assert party.cores_used() == 0
    ended = pair.agreed(known)
    assert ended["status"] == "failed"
    assert f"Party {lost} was restored from a backup" in ended["reason"]
    own = [task for task in party.job(known)["tasks"] if (task["step"], task["party_id"]) == ("second", lost)]
    assert [(task["status"], "was restored" in task["reason"]) for task in own] == [("canceled", True)]
    assert other.ended(unknown)["status"] == "failed"
    pair.quiet()

    gate.touch()
    assert f"job rerun {known}" in guest.get(f"/jobs/{known}/why")["remedy"]
    guest.post(f"/jobs/{known}/rerun")
    assert pair.agreed(known)["status"] == "success"
    assert len(starts(tmp_path)) == 2


def test_a_rerun_is_not_answered_with_tasks_that_ran_after_the_backup(pair, tmp_path):
    guest, gate = pair[9999], tmp_path / "gate"
    job_id = guest.submit(
        chain(first={"with": {"gate": str(gate)}}, second={"with": {"notes": str(tmp_path)}})
    )
    guest.until(job_id, running("first"))
    server.back_up(guest.home, tmp_path / "backup.zip")
    gate.touch()
    pair.agreed(job_id)

    replace(guest, tmp_path / "backup.zip")
    guest.start()
    guest.post(f"/jobs/{job_id}/rerun")
    assert pair.agreed(job_id)["status"] == "success"
    ran = [(party, version) for _, _, _, party, version, _ in starts(tmp_path)]
    assert sorted(ran) == [("10000", 0), ("10000", 1001), ("9999", 0), ("9999", 1001)]


def test_the_old_outbox_is_never_sent(pair, tmp_path):
    guest, host = pair
    host.stop()
    job_id = guest.submit(chain(only={}))
    guest.stop()
    assert rows(guest.home)[Outbox]
    server.back_up(guest.home, tmp_path / "stopped.zip")
    assert replace(guest, tmp_path / "stopped.zip").json["dropped_commands"] > 0
    assert rows(guest.home)[Outbox] == []
    pair.start()
    guest.run(chain(only={}))
    assert guest.job(job_id)["status"] == "failed"
    assert host.request("GET", f"/jobs/{job_id}").status_code == 404


def test_a_table_that_is_replaced_during_the_backup_is_not_lost(pair, tmp_path, monkeypatch):
    host, snapshot, replaced = pair[10000], dump.snapshot, []
    host.upload("t/busy", "id\nold\n")
    (old,) = host.home.root.glob(f"data/tables/{host.get('/tables/t/busy')['version']}.*")

    @contextmanager
    def overtaken(*arguments):
        """The real snapshot, with the upload placed at the worst moment."""
        with snapshot(*arguments):
            if not replaced:
                replaced.append(host.upload("t/busy", "id\nnew\n"))
                eventually(lambda: not old.exists())
            yield

    monkeypatch.setattr(dump, "snapshot", overtaken)
    assert server.back_up(host.home, tmp_path / "busy.zip")["missing"] == []
    assert server.restore(Home(tmp_path / "new"), tmp_path / "busy.zip")["lost"] == []
    assert (tmp_path / "new/data/tables" / f"{host.get('/tables/t/busy')['version']}.arrow").exists()


def test_a_file_that_the_disk_has_lost_is_named(backup, tmp_path):
    server.restore(home := Home(tmp_path / "old"), backup)
    (table,) = home.root.glob("data/tables/*")
    table.unlink()
    assert server.back_up(home, tmp_path / "b.zip")["missing"] == [f"tables/{table.name}"]
    assert server.restore(Home(tmp_path / "new"), tmp_path / "b.zip")["lost"] == ["table t/people"]


def test_a_later_release_backs_up_and_restores_through_its_migrations(backup, tmp_path, monkeypatch):
    server.restore(old := Home(tmp_path / "old"), backup)
    later = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    (later / "9000_later.py").write_text(
        "def up(migrator, db):\n    db.execute_sql(\"UPDATE peer SET url = url || '/later'\")\n"
    )
    monkeypatch.setattr(schema, "MIGRATIONS", later)
    server.back_up(old, tmp_path / "before-upgrade.zip")
    server.restore(new := Home(tmp_path / "new"), tmp_path / "before-upgrade.zip")
    with server.offline(new) as party:
        assert [peer["url"].count("/later") for peer in party.peers()] == [1]


def _escaping(name):
    return lambda manifest, members: manifest["files"].update({name: DATABASE})


def _in_dump(old, new):
    return lambda manifest, members: members.update({DATABASE: members[DATABASE].replace(old, new)})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda manifest, members: manifest.update(format=3), "Upgrade fedsched"),
        (lambda manifest, members: manifest["settings"].update(home_format=99), "Upgrade fedsched"),
        (_in_dump(b'"migration":"', b'"migration":"9'), "newer schema"),
        (_in_dump(b'{"table":"task"', b'{"table":'), "damaged"),
        (lambda manifest, members: members.pop("home/party.key"), "damaged"),
        (_escaping("data/../../../outside"), "has no place"),
        (_escaping("data//outside"), "has no place"),
        (_escaping("home/fedsched.toml"), "has no place"),
    ],
)
def test_a_bad_backup_is_refused_and_leaves_nothing(backup, tmp_path, mariadb, change, said):
    file, url = rewritten(backup, tmp_path / "bad.zip", change), mariadb.new_database()
    for database in (None, url):
        with pytest.raises(FedschedError, match=said):
            server.restore(Home(tmp_path / "deep" / "new"), file, database)
        assert list(tmp_path.iterdir()) == [file]
    assert not mariadb.query("SHOW TABLES", url)


def test_a_changed_byte_or_a_cut_is_noticed(backup, tmp_path):
    whole, file = backup.read_bytes(), tmp_path / "bad.zip"
    assert b"O'Neil" in whole
    for content in (whole.replace(b"O'Neil", b"O'Neal"), whole[:-100], whole[100:], b""):
        file.write_bytes(content)
        with pytest.raises(FedschedError, match="damaged"):
            server.restore(Home(tmp_path / "new"), file)
        assert list(tmp_path.iterdir()) == [file]


def test_nothing_that_exists_is_overwritten(pair, backup, mariadb, tmp_path):
    guest, url = pair[9999], mariadb.new_database()
    assert "is not empty" in guest.cli("restore", backup, status=1).stderr
    mariadb.query("CREATE TABLE theirs (n INT)", url)
    for database in (url, f"sqlite:///{guest.home.root}/fedsched.db"):
        with pytest.raises(FedschedError, match=r"database .* is not empty"):
            server.restore(Home(tmp_path / "new"), backup, database)
    assert mariadb.query("SHOW TABLES", url) == (("theirs",),)
    with pytest.raises(FedschedError, match="is not a backup"):
        server.back_up(guest.home, guest.home.key_file)
    with pytest.raises(FedschedError, match="No such file"):
        server.back_up(guest.home, tmp_path / "nowhere" / "b.zip")
    assert not list(tmp_path.iterdir())
    assert guest.get("/tables")
