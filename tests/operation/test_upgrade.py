"""What the first release stored opens in this one."""

import shutil

from fedsched import server
from fedsched.db import schema
from fedsched.db.connections import Target
from fedsched.home import Home
from fedsched.settings import load_settings
from tests.support.network import Party


def test_a_home_of_the_first_release_opens_with_its_grants_at_the_safe_defaults(
    tmp_path, monkeypatch, database
):
    party = Party(tmp_path / "home", "10000", **({"database": database()} if database else {}))
    partner = server.init(Home(tmp_path / "partner"), "9999", "http://127.0.0.1:1")
    target = Target(load_settings(party.home).database, party.home.root)
    (first := tmp_path / "migrations").mkdir()
    shutil.copy(schema.MIGRATIONS / "0001_initial.py", first)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", first)
        schema.prepare(target, party.id)
    with schema.connected(target, "") as db:
        assert "limits" not in [column.name for column in db.get_columns("peer_grant")]
        db.execute_sql(
            "INSERT INTO peer (party_id, url, public_key, added_ms) "
            f"VALUES ('9999', '', '{partner['public_key']}', 1)"
        )
        db.execute_sql(
            """INSERT INTO peer_grant VALUES ('g1', '9999', '["shared/*"]', '["*"]', '["summary"]', 1, NULL)"""
        )

    try:
        party.start()
        [grant] = party.get("/grants")
    finally:
        party.kill()

    kept = {"id": "g1", "peer": "9999", "tables": ["shared/*"], "components": ["*"], "show": ["summary"]}
    defaults = {"allow": [], "min_rows": 100, "columns": [], "pipeline": None, "runs_left": None}
    assert (kept | defaults).items() <= grant.items()
