"""Three learning rates in one experiment. Only the first job reads and intersects; the others reuse that."""

import sys
from pathlib import Path

import customers

bank, _ = customers.upload(Path(sys.argv[1]))
bank.upload_pipeline(Path(__file__).with_name("credit.yaml"))


def submit(rate, reuse=None):
    return bank.submit(pipeline="credit", params={"rate": rate}, experiment="rates", reuse=reuse)


first = submit(0.01).wait().raise_for_status()
others = [submit(rate, reuse=first.job_id) for rate in (0.3, 3.0)]
for job in others:
    tasks = job.wait().raise_for_status().to_dict()["tasks"]
    print(
        f"{job.job_id} reused: {', '.join(dict.fromkeys(t['step'] for t in tasks if t['status'] == 'pass'))}"
    )

for row in bank.compare([first, *others]):
    print(
        f"rate {row['params']['rate']}: loss {row['metrics']['train.loss']:.3f}, AUC {row['metrics']['score.auc']:.3f}"
    )
