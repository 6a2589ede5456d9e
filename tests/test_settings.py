"""Files that are made from the code stay true to it. Run as a module, this writes conf/fedsched.toml."""

import shutil
from pathlib import Path

from playhouse.schema_diff import diff_models

from fedsched.core.versions import HOME_FORMAT
from fedsched.db import binding, schema
from fedsched.db.connections import Target
from fedsched.db.models import MODELS
from fedsched.home import Home
from fedsched.settings import Settings, load_settings, settings_text

CONF = Path(__file__).parent.parent / "conf" / "fedsched.toml"
EXAMPLE = {"home_format": HOME_FORMAT, "party_id": "9999", "url": "http://127.0.0.1:9380"}


def test_the_example_is_what_init_writes():
    assert CONF.read_text() == settings_text(EXAMPLE), "Run `make conf`."


def test_the_example_loads_and_its_comments_show_the_real_defaults(tmp_path, monkeypatch):
    for key in Settings.model_fields:
        monkeypatch.delenv(f"FEDSCHED_{key.upper()}", raising=False)
    home = Home(tmp_path)
    shutil.copy(CONF, home.settings_file)
    assert load_settings(home) == Settings(**EXAMPLE)

    lines = CONF.read_text().splitlines()
    home.settings_file.write_text("\n".join(x if x.startswith("# ") else x.removeprefix("#") for x in lines))
    assert set(home.written_settings()) == set(Settings.model_fields)
    assert load_settings(home) == Settings(**EXAMPLE)


def test_the_migrations_make_the_schema_of_the_models(tmp_path):
    target = Target("sqlite:///fedsched.db", tmp_path)
    schema.prepare(target, "9999")
    connection = target.connection()
    bound = binding.connection.set(connection)
    try:
        connection.connect()
        assert not (drift := diff_models(connection, MODELS)), f"Add a migration:\n{drift}"
        for model in MODELS:  # The diff does not look at NULL.
            stored = {column.name: column.null for column in connection.get_columns(model._meta.table_name)}
            assert stored == {field.column_name: field.null for field in model._meta.sorted_fields}

        connection.execute_sql("ALTER TABLE outbox DROP COLUMN problem")
        assert diff_models(connection, MODELS)
    finally:
        binding.connection.reset(bound)
        connection.close()


if __name__ == "__main__":
    CONF.write_text(settings_text(EXAMPLE))
