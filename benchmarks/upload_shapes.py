"""Uploads tables of several shapes to a real server, and compares the server's CPU time and growth."""

import random

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.parties import Growth, cpu_s, parties
from benchmarks.report import Figure, finish

ROWS, COLUMNS = 6_000, 50
REPEATS = 3


def write_csv(path, rows, columns):
    numbers = random.Random(0)
    cells = [",".join(f"{numbers.gauss():.6f}" for _ in range(columns)) for _ in range(100)]
    with path.open("w") as file:
        file.write(",".join(["id", *(f"x{column}" for column in range(columns))]) + "\n")
        file.writelines(f"{row:010},{cells[row % len(cells)]}\n" for row in range(rows))


def write_shared_text(path):
    """70,000 rows share one text of 10 kB, which the file holds once. Nothing in its schema says so."""
    text = pa.DictionaryArray.from_arrays([0] * 70_000, ["x" * 10_000])
    pq.write_table(pa.table({"id": range(len(text)), "text": text}), path, store_schema=False)


def main():
    with parties(1) as network:
        party = network[9999]
        file = party.home.root.parent / "table"

        def upload_s():
            before_s = cpu_s(network)
            party.client.upload_table(file, "bench/table", replace=True)
            return cpu_s(network) - before_s

        def least_s(rows, columns):
            write_csv(file, rows, columns)
            return min(upload_s() for _ in range(REPEATS))

        write_shared_text(file)
        growth = Growth(party)
        upload_s()
        figures = [Figure("Server's growth for a shared text", growth.mb(), "MB", 300)]
        base_s, long_s = least_s(ROWS, COLUMNS), least_s(10 * ROWS, COLUMNS)
        figures += [
            Figure(f"{ROWS:,} rows of {COLUMNS} columns", base_s, "s"),
            Figure("Ten times the rows", long_s / base_s, "times", 12),
            Figure("Ten times the columns", least_s(ROWS, 10 * COLUMNS) / base_s, "times", 12),
            Figure(f"{10 * ROWS:,} rows of {COLUMNS} columns", long_s, "s"),
            Figure(
                "The same cells in 5,000 columns", least_s(ROWS // 10, 100 * COLUMNS) / long_s, "times", 3
            ),
        ]
    finish(figures)


if __name__ == "__main__":
    main()
