"""Sweeps three learning rates, and tags the best model. Only the first job reads and intersects."""

import sys
from pathlib import Path

import customers

bank, _ = customers.upload(Path(sys.argv[1]))

started = bank.start_sweep(
    Path(__file__).with_name("credit.yaml"),
    grid={"rate": [0.03, 0.3, 1.0]},
    best="train.loss",
    minimize=True,
    tag="tuned",
)
sweep = bank.wait_for_sweep(started["sweep_id"])
if sweep["status"] != "success":
    sys.exit(sweep["reason"])

for row in sweep["ranking"]:
    tasks = bank.job(row["job_id"]).raise_for_status().to_dict()["tasks"]
    reused = ", ".join(dict.fromkeys(task["step"] for task in tasks if task["status"] == "pass"))
    print(f"rate {row['params']['rate']}: loss {row['value']:.3f}, reused: {reused or 'nothing'}")
print(sweep["reason"])
