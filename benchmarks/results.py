"""Prints a 500 MB log, and reads 200,000 metrics, and measures the memory that this takes."""

import subprocess
import sys
from pathlib import Path

from benchmarks.parties import Growth, parties, run
from benchmarks.report import Figure, finish
from tests.support.network import chain

COMPONENT = """
from fedsched import component

@component("wordy")
def wordy(ctx):
    for _ in range(500):
        print(("x" * 99 + "\\n") * 10_000, end="")
    for number in range(200_000):
        ctx.metric("loss", number, iteration=number)
"""


def printing_mb(party, *arguments):
    """The command's peak resident memory. It is read while the output is, since an ended process has none."""
    command = [sys.executable, "-m", "fedsched", "--home", party.home.root, "job", "logs", *arguments]
    printed, peak_mb = 0, 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while block := process.stdout.read(10**6):
            printed += len(block)
            status = Path(f"/proc/{process.pid}/status").read_text().splitlines()
            peaks = [int(line.split()[1]) * 1024 / 1e6 for line in status if line.startswith("VmHWM")]
            peak_mb = max([peak_mb, *peaks])
    assert process.returncode == 0 and printed > 500 * 10**6
    return peak_mb


def main():
    with parties(1) as network:
        (party := network[9999]).install("wordy", COMPONENT)
        job_id = run(party, chain({"guest": [party.id]}, "wordy", talk={}))
        party.stop()  # Memory that the job left free would hide any growth.
        party.start()
        growth = Growth(party)
        assert party.client.compare([job_id])[0]["metrics"] == {"talk.loss": 199_999}
        assert len(party.client.job(job_id).metrics()) == 200_000
        figures = [
            Figure("Server's growth, comparing and listing the metrics", growth.mb(), "MB", 50),
            Figure("`job logs`", printing_mb(party, job_id), "MB", 150),
            Figure("`job logs -o json`", printing_mb(party, job_id, "-o", "json"), "MB", 150),
        ]
    finish(figures)


if __name__ == "__main__":
    main()
