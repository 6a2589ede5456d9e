import os
import socket

import pytest
from click.testing import CliRunner

from fedsched.cli import fedsched


@pytest.fixture(autouse=True)
def no_party_of_the_user(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("FEDSCHED_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run():
    return lambda *words: CliRunner().invoke(fedsched, list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def dead_url():
    """A port that is held, so that nothing else can take it, and that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def home_at(tmp_path):
    """Makes as much of a home as a client reads."""

    def make(url):
        folder = tmp_path / "net" / "9999"
        folder.mkdir(parents=True)
        (folder / "fedsched.toml").write_text(f'party_id = "9999"\nurl = "{url}"\n')
        (folder / "token").write_text("the-home-token\n")
        return folder

    return make
