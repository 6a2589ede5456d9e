import shlex
import subprocess
import sys

import click
import pytest

from fedsched.cli import fedsched
from tests.cli.command_tree import commands


@pytest.mark.parametrize(("path", "command"), list(commands()), ids=[" ".join(p) for p, _ in commands()])
def test_every_help_has_examples_that_parse(run, tmp_path, path, command):
    (tmp_path / "secret").touch()  # Parsing opens a passphrase file.
    shown = run(*path, "--help")
    examples = shown.stdout.partition("Examples:\n")[2].splitlines()
    assert shown.exit_code == 0
    assert any(" ".join(("fedsched", *path)) in example for example in examples)
    for example in examples:
        _, *words = shlex.split(example.partition(" > ")[0].partition(" | ")[0])
        command = fedsched
        while isinstance(command, click.Group):
            at = 2 if words[0] == "--home" else 0
            command = command.commands[words.pop(at)]
        command.make_context("example", words).close()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("job submit", "Give either -f"),
        ("job submit -d dsl.json", "Give either -f"),
        ("job validate -f job.yaml -c conf.json", "Give either -f"),
        ("job submit job.yaml", "Name a job file with -f"),
        ("job rerun last =3", "is not KEY=VALUE"),
        ("job get last --timeout soon", "is not a duration"),
        ("job list -m 0", "--max-size"),
        ("job list -o yaml", "'table', 'json'"),
        ("job list --home ''", "it is empty"),
        ("job logs last --attempt 0 --all-attempts", "not both"),
        ("table upload t.csv demo/t --no-id --id-column id", "not both"),
        ("table download demo/t - -o json", "both need standard output"),
        ("grant add 9999", "Say what to grant"),
        ("grant add 9999 --show metrics,rows", "'rows' is not one of"),
        ("network up net --parties 1,../2", "is not a party id"),
        ("network up net --parties 1,1", "named twice"),
    ],
)
def test_wrong_usage_exits_2(run, line, said):
    refused = run(*shlex.split(line))
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert said in refused.stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("job submit -f missing.yaml", "missing.yaml cannot be read"),
        ("job submit -f latin1.yaml", "not UTF-8"),
        ("job delete ..", "not a valid name or id"),
        ("job get abc/stop", "not a valid name or id"),
        ("table delete ../jobs", "not a valid name or id"),
        ("table upload latin1.yaml customers", "NAMESPACE/NAME"),
        ("table upload . demo/t", "cannot be read"),
        ("table download demo/t missing/t.csv", "cannot be written"),
        ("table download demo/t t.xlsx", ".csv or a .parquet"),
        ("peer add empty.json", "not a party's card"),
        ("network down nowhere", "There is no network"),
        ("status --server 127.0.0.1", "not a server's URL"),
        ("status --token tökén", "Copy it again"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(run, dead_url, tmp_path, line, said):
    (tmp_path / "latin1.yaml").write_bytes(b"name: caf\xe9")
    (tmp_path / "empty.json").touch()
    refused = run("--server", dead_url, *shlex.split(line))
    assert (refused.exit_code, refused.stdout) == (1, "")
    assert said in refused.stderr


@pytest.mark.parametrize("line", ["{} job list", "job {} list", "job list {}"])
def test_global_options_stand_anywhere(run, home_at, dead_url, line):
    home = home_at(dead_url)
    failed = run(*line.format(f"--home {home} -o json").split())
    assert (failed.exit_code, failed.stdout) == (75, "")
    assert f"{dead_url} cannot be reached: connection refused" in failed.stderr
    assert f"fedsched serve --home {home}" in failed.stderr


def test_a_missing_home_says_how_to_make_one(run):
    refused = run("job", "list")
    assert refused.exit_code == 1
    assert "fedsched init" in refused.stderr


def test_a_client_command_imports_nothing_heavy(dead_url):
    command = [sys.executable, "-X", "importtime", "-m", "fedsched", "job", "list", "--server", dead_url]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 75
    assert "requests" in imported
    assert not imported & {"flask", "numpy", "peewee", "psutil", "pyarrow", "pydantic", "rich", "sklearn"}
