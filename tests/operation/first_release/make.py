"""Makes `stored.zip` with the first release. In a checkout of commit 6929298: `PYTHONPATH=. python THIS_FILE`.

For each party it holds the database without its pairing, the data folder and two model archives, and once the scores
that the release gave. The tables are made up.
"""

import json
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from tests.network import Network, eventually

LEARNERS = {
    "linear": {"uses": "hetero_lr", "with": {"max_iter": 3, "key_length": 1024}},
    "trees": {"uses": "hetero_secure_boost", "with": {"num_trees": 2, "max_depth": 2, "key_length": 1024}},
}
STEPS = {
    "read": {"uses": "reader", "with": {"table": "old/train"}},
    "prepare": {
        "uses": "data_transform",
        "inputs": {"data": "read.data"},
        "with": {"standardize": True, "missing_fill": "mean"},
        "at": {"guest": {"label": "y"}},
    },
    "align": {"uses": "intersection", "inputs": {"data": "prepare.data"}},
    "bin": {
        "uses": "hetero_feature_binning",
        "inputs": {"data": "align.data"},
        "with": {"bin_num": 4, "key_length": 1024},
    },
}
PARTIES = {"guest": ["9999"], "host": ["10000"]}


def upload(net, name, numbers):
    guest = "".join(
        f"r{n},{n * 7 % 11 if n % 9 else ''},{int(n * 7 % 11 + n * 5 % 13 > 11)}\n" for n in numbers
    )
    net[9999].upload(name, f"id,a,y\n{guest}")
    net[10000].upload(name, "id,b\n" + "".join(f"r{n},{n * 5 % 13}\n" for n in numbers))


def train(net, name, archive):
    guest = net[9999]
    parties = PARTIES | ({"arbiter": ["10000"]} if name == "linear" else {})
    steps = STEPS | {"train": LEARNERS[name] | {"inputs": {"train_data": "bin.data"}}}
    job_id = guest.run({"parties": parties, "steps": steps})["job_id"]
    for party in net:
        eventually(lambda party=party: party.request("GET", f"/models/{job_id}").ok)
        archive.writestr(f"{party.id}/{name}.zip", party.request("GET", f"/models/{job_id}/archive").content)
    job = guest.client.predict(job_id, ["old/new", "10000=old/new"]).wait().raise_for_status()
    return {"model": job_id, "scores": job.scores().to_pydict()}


def main(folder, archive):
    net = Network(folder, ids=("9999", "10000"))
    try:
        net.start()
        upload(net, "old/train", range(40))
        upload(net, "old/new", range(50, 62))
        archive.writestr("expected.json", json.dumps({name: train(net, name, archive) for name in LEARNERS}))
        net.quiet()
        for party in net:
            party.stop()
    finally:
        net.close()
    for party in net:
        with closing(sqlite3.connect(party.home.root / "fedsched.db")) as db:
            db.executescript("DELETE FROM peer_grant; DELETE FROM peer; DELETE FROM node; VACUUM;")
        for file in [party.home.root / "fedsched.db", *(party.home.root / "data").rglob("*")]:
            if file.is_file() and file.suffix != ".log":
                archive.write(file, file.relative_to(folder))


if __name__ == "__main__":
    target = Path(__file__).with_name("stored.zip")
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as made:
        main(Path(scratch), made)
