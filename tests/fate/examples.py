"""Runs FATE's example jobs unchanged on a loopback network: python -m tests.fate.examples [NAME...]"""

import argparse
import copy
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.network import ENDED, Network

FATE = Path(__file__).parents[3] / "shared" / "fate"

# The modules that FATE's jobs use most. Examples that use no other are counted apart.
COMMON_MODULES = {
    *("Reader", "DataTransform", "Intersection", "Evaluation", "HeteroLR", "HomoLR", "HeteroLinR"),
    *("HeteroSecureBoost", "HeteroFeatureBinning", "HeteroFeatureSelection", "FeatureScale"),
    *("HeteroDataSplit", "HomoDataSplit", "Union", "DataStatistics", "SecureAddExample"),
}
OUTCOMES = ("ran", "refused", "no data", "failed", "hung", "crashed")


def load(folder=FATE):
    lines = (folder / "examples.jsonl").read_text().splitlines()
    return {example["name"]: example for example in map(json.loads, lines)}


def uses_common_modules(example):
    return {step["module"] for step in example["dsl"]["components"].values()} <= COMMON_MODULES


def named(faults):
    """The faults that name a module, an input or a parameter. A missing table is none of these."""
    return [
        fault["message"]
        for fault in faults
        if fault.get("code") == "parameter"
        or any(words in fault["message"] for words in ("not supported", "has no parameter"))
    ]


class Runner:
    def __init__(self, net, folder=FATE, timeout=900):
        self.net, self.folder, self.timeout = net, folder, timeout
        self.uploaded, self.guests = {}, {}
        self.results = {}  # By name: the outcome, what to say of it, and the job's id.

    def run(self, example):
        try:
            result = self._run(example)
        except Exception as error:
            result = "crashed", f"{type(error).__name__}: {error}", None
            self.net.start()
        self.results[example["name"]] = result
        return result

    def _run(self, example):
        conf = copy.deepcopy(example["conf"])
        self.guests[example["name"]] = conf["role"].get("guest")
        initiator = self.net[conf["initiator"]["party_id"]]
        outcome, _, earlier = self.results.get(example["after"], (None, None, None))
        if outcome == "ran":
            model = self.net[self.guests[example["after"]][0]].get(f"/models/{earlier}")
            conf["job_parameters"]["common"] |= {"model_id": model["model_id"], "model_version": earlier}
        for table in example["tables"]:
            self._upload(table)
        reply = initiator.request("POST", "/jobs", json={"dsl": example["dsl"], "conf": conf})
        if reply.status_code >= 500:
            return "crashed", reply.text, None
        if not reply.ok:
            if reasons := named(reply.json().get("faults", [])):
                return "refused", " ".join(dict.fromkeys(reasons)), None
            if absent := [
                t["file"] for t in example["tables"] if not (self.folder / "data" / t["file"]).exists()
            ]:
                return "no data", f"{absent[0]} is not among the data files.", None
            if outcome == "ran" and self.guests[example["after"]] != conf["role"]["guest"]:
                return "refused", f"Its guest is not the one that trained. {reply.json()['detail']}", None
            return "failed", f"Refused with no module or parameter named: {reply.text}", None
        return self._wait(initiator, reply.json()["job_id"])

    def _upload(self, table):
        file, place = self.folder / "data" / table["file"], (table["party_id"], table["table"])
        if file.exists() and self.uploaded.get(place) != table:
            with self.net[table["party_id"]].client as client:
                # FATE takes the first line for the header when told to, whatever it looks like.
                header = {"skip_lines": 0} if table["head"] else {"ragged": True}
                client.upload_table(file, table["table"], replace=True, **header)
            self.uploaded[place] = table

    def _wait(self, initiator, job_id):
        deadline = time.monotonic() + self.timeout
        while (job := initiator.job(job_id, until_ended="true", wait=10))["status"] not in ENDED:
            if time.monotonic() > deadline:
                initiator.post(f"/jobs/{job_id}/stop")
                return "hung", f"Still {job['status']} after {self.timeout} s: {job['reason']}", job_id
        return ("ran", "", job_id) if job["status"] == "success" else ("failed", job["reason"], job_id)


def choose(examples, parts):
    """Those whose name holds one of the parts, each after the example whose model it needs."""
    names = [name for name in examples if not parts or any(part in name for part in parts)]
    ordered = dict.fromkeys(each for name in names for each in (examples[name]["after"], name) if each)
    return [examples[name] for name in ordered]


def counts(title, outcomes):
    counted = Counter(outcomes)
    return f"{title}: " + ", ".join(f"{counted[outcome]} {outcome}" for outcome in OUTCOMES)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.fate.examples",
        description="Runs FATE's example jobs. The exit status is 1 if any fails, hangs or crashes.",
        epilog="Example: python -m tests.fate.examples union/ hetero_lr_cv",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a part of an example's name (default: all)")
    parser.add_argument("--timeout", type=int, default=900, help="seconds after which a job counts as hung")
    options = parser.parse_args()
    if not FATE.is_dir():
        parser.error("../shared/fate, with FATE's job files and data, is not here")
    examples = load()
    if unknown := [part for part in options.names if not choose(examples, [part])]:
        parser.error(f"no example's name holds {unknown[0]!r}")
    chosen = choose(examples, options.names)
    parties = {str(party) for each in chosen for ids in each["conf"]["role"].values() for party in ids}
    parties |= {table["party_id"] for each in chosen for table in each["tables"]}
    with tempfile.TemporaryDirectory(prefix="fedsched-examples-") as folder:
        net = Network(Path(folder), sorted(parties), cores=16)
        try:
            runner = Runner(net.start(), timeout=options.timeout)
            for example in chosen:
                started = time.monotonic()
                outcome, detail, _ = runner.run(example)
                line = f"{outcome:8}{time.monotonic() - started:6.1f} s  {example['name']}  {detail}"
                print(line.rstrip(), flush=True)
        finally:
            net.close()
    outcomes = {name: result[0] for name, result in runner.results.items()}
    common = [outcome for name, outcome in outcomes.items() if uses_common_modules(examples[name])]
    print(counts(f"All {len(outcomes)}", outcomes.values()))
    print(counts(f"The {len(common)} that use only the common modules", common))
    return int(not set(outcomes.values()) <= {"ran", "refused", "no data"})


if __name__ == "__main__":
    sys.exit(main())
