"""Uploads a 1 GB CSV file with the real command, and measures the server's growth."""

import random
import subprocess
import sys
import time

from benchmarks.parties import Growth, cpu_s, two_parties
from benchmarks.report import Figure, finish

FILE_BYTES = 10**9
COLUMNS = 20


def write_csv(path):
    numbers = random.Random(0)
    cells = [",".join(f"{numbers.gauss():.6f}" for _ in range(COLUMNS)) for _ in range(10_000)]
    rows = 0
    with path.open("w") as file:
        file.write(",".join(["id", *(f"x{column}" for column in range(COLUMNS))]) + "\n")
        while file.tell() < FILE_BYTES:
            file.write("".join(f"{rows + index:010},{row}\n" for index, row in enumerate(cells)))
            rows += len(cells)
    return rows


def main():
    with two_parties() as network:
        party = network[9999]
        rows = write_csv(file := party.home.root.parent / "large.csv")
        growth, began_s, cpu_before_s = Growth(party), time.monotonic(), cpu_s(network)
        command = ["fedsched", "--home", party.home.root, "table", "upload", file, "bench/large"]
        subprocess.run([sys.executable, "-m", *command], check=True)
        figures = [
            Figure("Server's growth", growth.mb(), "MB", 300),
            Figure("Wall time", time.monotonic() - began_s, "s"),
            Figure("Server's CPU time", cpu_s(network) - cpu_before_s, "s"),
        ]
        assert party.get("/tables/bench/large")["rows"] == rows
    finish(figures)


if __name__ == "__main__":
    main()
