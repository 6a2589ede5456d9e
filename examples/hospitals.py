"""Three hospitals train a researcher's own model on their patients, without pooling them."""

import shutil
import sys
from pathlib import Path

import pyarrow as pa
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale

from fedsched import Client, JobBuilder

network, ids = Path(sys.argv[1]), ["9999", "10000", "10001"]
hospitals = [Client(network / party) for party in ids]

# Real hospitals would agree on fixed scales for their measurements beforehand.
cancer = load_breast_cancer()
patients = pa.table(
    {"y": cancer.target, **dict(zip(cancer.feature_names, scale(cancer.data).T, strict=True))}
)
for index, hospital in enumerate(hospitals):
    hospital.upload_table(patients[index::3], "example/patients", no_id=True, replace=True)
    shutil.copy(Path(__file__).with_name("federated_averaging.py"), network / ids[index] / "components")

study = JobBuilder("study", parties={"hospital": ids, "arbiter": ids[0]})
study.step("train", "federated_averaging", {"rounds": 10}, at={"hospital": {"table": "example/patients"}})
job = hospitals[0].submit(study).wait(progress=True).raise_for_status()

for party, hospital in zip(ids, hospitals, strict=True):
    accuracy = hospital.job(job.job_id).metrics("train")[-1]["value"]
    print(f"Hospital {party}: the shared model is right for {accuracy:.0%} of its own patients.")
