"""Verifies a whole home: its key and token, its database, and every stored file."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from fedsched.core.errors import FedschedError
from fedsched.db import dump, schema
from fedsched.home import Home
from fedsched.operation import presence
from fedsched.operation.data.inventory import StoredFile, stored_files
from fedsched.operation.files import damage
from fedsched.operation.store import Store
from fedsched.server.wiring import read_token
from fedsched.trust.keys import load_key


class Problem(BaseModel):
    """Something in a home that is not as it was stored."""

    what: str
    problem: str
    file: str


class Checked(BaseModel):
    """What `fedsched check` reports."""

    party_id: str
    files: int = 0
    without_digest: int = 0
    problems: list[Problem] = []


def check(home: Home, store: Store) -> Checked:
    """Changes nothing. The server may be running."""
    from fedsched.worker import checkpoint_file  # It brings NumPy and Arrow, which serving may never need.

    found, target = Checked(party_id=store.party_id), store.db.target
    for what, file, read in (("key", home.key_file, load_key), ("token", home.token_file, read_token)):
        try:
            read(home)
        except FedschedError:
            problem = "damaged" if file.exists() else "missing"
            found.problems.append(Problem(what=what, problem=problem, file=str(file)))
    if flaw := schema.damage(target):
        found.problems.append(Problem(what="database", problem=f"damaged ({flaw})", file=str(target)))
    elif not dump.has_schema(target):
        if presence.had_database(home, store.data):
            found.problems.append(Problem(what="database", problem="missing", file=str(target)))
    else:
        listed = _listed(store)
        flawed = {each.file: flaw for each in listed if (flaw := damage(each.file, each.checksum))}
        # What a running server has deleted meanwhile is no longer listed.
        for each in _listed(store) if flawed else ():
            if each.file in flawed:
                found.problems.append(Problem(what=each.what, problem=flawed[each.file], file=str(each.file)))
        found.files = len(listed)
        found.without_digest = sum(not (each.checksum and each.checksum.sha256) for each in listed)
    for what, file in _checkpoints(store):
        found.files += 1
        if checkpoint_file.damage(file) == "damaged":
            found.problems.append(Problem(what=what, problem="damaged", file=str(file)))
    return found


def _listed(store: Store) -> list[StoredFile]:
    with schema.connected(store.db.target, "Check that it is up."):
        return list(stored_files(store))


def _checkpoints(store: Store) -> Iterator[tuple[str, Path]]:
    for file in sorted(store.data.root.glob("jobs/*/checkpoints/*/[0-9]*")):
        step = file.parent.name.partition(".")[0]
        yield f"checkpoint {file.name} of step {step} of job {file.parents[2].name}", file
