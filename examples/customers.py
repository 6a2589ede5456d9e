"""Made-up customers. The bank knows their income and who defaulted; the shop knows how they spend."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from fedsched import Client


def upload(network: Path) -> tuple[Client, Client]:
    """Gives each party example/customers and example/applicants, and returns the bank and the shop."""
    chance = np.random.default_rng(7)
    income, spent, late = chance.normal(size=(3, 340))
    defaulted = (late + spent - income + chance.normal(size=340) > 0).astype(int)
    ids = [f"c{number:04}" for number in range(340)]
    at_bank = pa.table({"id": ids, "defaulted": defaulted, "income": income})
    at_shop = pa.table({"id": ids, "spent": spent, "paid_late": late})

    bank, shop = Client(network / "9999"), Client(network / "10000")
    bank.upload_table(at_bank[:250], "example/customers", replace=True)
    shop.upload_table(at_shop[50:300], "example/customers", replace=True)
    bank.upload_table(at_bank[300:].drop_columns("defaulted"), "example/applicants", replace=True)
    shop.upload_table(at_shop[305:], "example/applicants", replace=True)
    return bank, shop
