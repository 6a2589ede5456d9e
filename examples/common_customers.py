"""A bank and a shop find the customers that they share. Neither learns who else the other has."""

import sys
from pathlib import Path

import customers

from fedsched import JobBuilder

bank, shop = customers.upload(Path(sys.argv[1]))

overlap = JobBuilder("overlap", parties={"guest": "9999", "host": "10000"})
read = overlap.step("read", "reader", {"table": "example/customers"})
overlap.step("common", "intersection", inputs={"data": read["data"]})

job = bank.submit(overlap).wait(progress=True).raise_for_status()

for name, party in (("bank", bank), ("shop", shop)):
    rows = party.job(job.job_id).output("common")
    print(
        f"The {name} has {rows.num_rows} rows in common, with its own columns: {', '.join(rows.column_names)}."
    )
