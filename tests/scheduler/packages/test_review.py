"""What the review of an offer shows, whatever its sender does to hide it."""

import click

from fedsched.cli.display.review import blocks
from fedsched.core.spec.catalog import ComponentInfo
from fedsched.operation.access.grants import GrantView
from fedsched.scheduler.packages.review import review
from fedsched.worker.packages.archive import Contents
from fedsched.worker.packages.registry import Offer, Version

PROJECT = b'[project]\nname = "p"\n[project.entry-points."fedsched.components"]\nall = "steps"\n'


def shown(files, grants=(), sender="9999"):
    before, after = (
        Contents({"pyproject.toml": PROJECT, **each}) for each in ({"steps.py": b"a = 1"}, files)
    )
    about = {"name": "p", "components": [ComponentInfo("count", "")]}
    offer = Offer(**about, sender=sender, digest=after.digest, stated={})
    installed = Version(
        **about, version="", digest=before.digest, sandboxed=True, environment="", pinned=[], sender="9999"
    )
    found = review(offer, after, (installed, before), grants)
    with click.Context(click.Command("review")):
        return "\n".join(blocks(found.model_dump(mode="json", warnings=False)))


def test_a_plain_change_is_shown_with_no_warning():
    text = shown({"steps.py": "a = 2  # é".encode()})
    assert "-a = 1\n+a = 2" in text and "Warning" not in text


def test_what_cannot_be_shown_is_named_after_the_changes():
    files = {"steps.py": b"\n" * 6000, "blob": b"\0", "coded.py": b"# coding: utf-7\n", "z.py": b"last"}
    end = shown(files).partition("+last")[2]
    assert "are not shown: blob, coded.py, steps.py." in end
    assert "may hide code: blob, coded.py." in end


def test_a_files_name_cannot_pass_for_a_line_of_the_review():
    lines = shown({"Digest: 0": b"", "Accept it:  x": b"\0"}).splitlines()
    assert len([line for line in lines if line.startswith(("Digest:", "Accept it:"))]) == 2


def test_it_says_whose_package_it_replaces_and_which_grants_would_cover_it():
    grants = [
        GrantView.model_construct(id=name, peer="9999", components=[glob], tables=["*"], allow=[])
        for name, glob in (("wide", "c*"), ("narrow", "reader"))
    ]
    text = shown({}, grants, sender="10001")
    assert "from party 10001, and would replace a package that came from party 9999" in text
    assert "wide" in text and "narrow" not in text
