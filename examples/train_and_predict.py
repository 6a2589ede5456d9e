"""A bank and a shop train one model on their own columns, and the bank scores its applicants with it."""

import sys
from pathlib import Path

import customers

bank, _ = customers.upload(Path(sys.argv[1]))

trained = bank.submit(Path(__file__).with_name("credit.yaml")).wait(progress=True).raise_for_status()
auc = next(metric["value"] for metric in trained.metrics("score") if metric["name"] == "auc")
print(f"AUC on the training rows: {auc:.2f}")

tables = {"9999": "example/applicants", "10000": "example/applicants"}
scores = bank.predict(trained.job_id, tables).wait().raise_for_status().scores().to_pylist()

known = [row for row in scores if row["matched"]]
print(f"Scored {len(known)} of {len(scores)} applicants; the shop does not know the others.")
for row in sorted(known, key=lambda row: -row["score"])[:3]:
    print(f"  {row['id']}: {row['score']:.0%} likely to default")
