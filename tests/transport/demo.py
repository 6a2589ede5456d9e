"""Runs the demo's job on a test's own parties."""

import json
from io import BytesIO

import pyarrow.csv

from fedsched.cli.trial import demo_data


def run_the_demo(net):
    tables = demo_data.split()
    for party, own in ((net[9999], tables.guest), (net[10000], tables.host)):
        for name, table in own.items():
            pyarrow.csv.write_csv(table, content := BytesIO())
            party.upload(name, content.getvalue())
    job = json.loads(json.dumps(demo_data.job("9999", "10000", "10001")).replace("2048", "1024"))
    assert "1024" in json.dumps(job)
    ended = net[9999].ended(net[9999].submit(job), timeout=180)
    assert ended["status"] == "success", ended["reason"]
    metrics = net[9999].get(f"/jobs/{ended['job_id']}/metrics", step="evaluate")
    assert {metric["name"]: metric["value"] for metric in metrics}["test_auc"] > 0.95
