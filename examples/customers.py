"""Made-up customers. The bank knows their income and who defaulted; the shop knows how they spend."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fedsched import Client


def tables() -> dict[tuple[str, str], pa.Table]:
    chance = np.random.default_rng(7)
    income, spent, late = chance.normal(size=(3, 740))
    defaulted = (late + spent - income + chance.normal(size=740) > 0).astype(int)
    ids = [f"c{number:04}" for number in range(740)]
    at_bank = pa.table({"id": ids, "defaulted": defaulted, "income": income})
    at_shop = pa.table({"id": ids, "spent": spent, "paid_late": late})
    return {
        ("bank", "customers"): at_bank[:650],
        ("shop", "customers"): at_shop[50:700],
        ("bank", "applicants"): at_bank[700:].drop_columns("defaulted"),
        ("shop", "applicants"): at_shop[705:],
    }


def upload(network: Path) -> tuple[Client, Client]:
    """Gives each party example/customers and example/applicants, and returns the bank and the shop."""
    parties = {"bank": Client(network / "9999"), "shop": Client(network / "10000")}
    for (owner, name), table in tables().items():
        parties[owner].upload_table(table, f"example/{name}", replace=True)
    return parties["bank"], parties["shop"]


if __name__ == "__main__":  # Writes them as CSV files, into the folder that is named.
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    for (owner, name), table in tables().items():
        pyarrow.csv.write_csv(table, folder / f"{owner}_{name}.csv")
