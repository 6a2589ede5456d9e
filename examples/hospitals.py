"""Three hospitals train a researcher's own model on their patients, without pooling them."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedsched import Client, JobBuilder
from fedsched.cli.trial import demo_data  # Only for sample data; it is not part of the public interface.

network, ids = Path(sys.argv[1]), ["9999", "10000", "10001"]
hospitals = [Client(network / party) for party in ids]

# Real hospitals would agree on fixed scales for their measurements beforehand.
columns = demo_data.patients().to_pydict()
benign = 1 - np.array(columns.pop("malignant"))
patients = pa.table({"y": benign, **{name: (x - np.mean(x)) / np.std(x) for name, x in columns.items()}})
for index, hospital in enumerate(hospitals):
    hospital.upload_table(patients[index::3], "example/patients", no_id=True, replace=True)
    shutil.copy(Path(__file__).with_name("federated_averaging.py"), network / ids[index] / "components")

study = JobBuilder("study", parties={"hospital": ids, "arbiter": ids[0]})
study.step("train", "federated_averaging", {"rounds": 10}, at={"hospital": {"table": "example/patients"}})
job = hospitals[0].submit(study).wait(progress=True).raise_for_status()

for party, hospital in zip(ids, hospitals, strict=True):
    accuracy = hospital.job(job.job_id).metrics("train")[-1]["value"]
    print(f"Hospital {party}: the shared model is right for {accuracy:.0%} of its own patients.")
