"""Opening the dashboard's job list in Chromium, with 100 stored jobs and with 100,000."""

import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.parties import cpu_s
from benchmarks.report import Figure, finish
from fedsched.db.connections import Target
from fedsched.settings import load_settings
from tests.support.network import Network, chain
from tests.web.browser import chromium, profile

SIZES = (100, 100_000)
ROUNDS = 9
# From the start of the navigation until a full page of rows is in the document.
WATCH = """
window.listed = new Promise((done) => new MutationObserver(() => {
  if (document.querySelectorAll("table.jobs tbody tr").length === 50) done(performance.now());
}).observe(document, { childList: true, subtree: true }));
"""
QUERIES = {
    "The first page": {},
    "A status that few jobs have": {"status": "failed"},
    "An experiment": {"experiment": "experiment 7"},
    "A search that many match": {"search": "SWEEP"},
    "A search that none matches": {"search": "nowhere"},
    "A partner that none has": {"partner": "nobody"},
    "The last hour": {"since": "1h"},
}


def fill(party, jobs):
    """Copies the row of one real job. The copies are a minute apart, and the real one is the newest."""
    party.run(chain({"guest": [party.id]}, "noop", read={}, train={}, score={}))
    file = Target(load_settings(party.home).database, party.home.root).file
    with closing(sqlite3.connect(file, timeout=60)) as db, db:
        db.row_factory = sqlite3.Row
        real = dict(db.execute("SELECT * FROM job").fetchone())
        db.execute("UPDATE job SET id = ?", [jobs])

        def copy(number):
            times = {
                key: real[key] - 60_000 * (jobs - number) for key in ("created_ms", "started_ms", "ended_ms")
            }
            names = {
                "job_id": f"j{number:011}",
                "name": f"sweep {number}",
                "experiment": f"experiment {number % 50}",
            }
            status = "failed" if number % 5000 == 1 else "success"
            return {**real, **times, **names, "id": number, "idempotency_key": None, "status": status}

        columns, slots = ", ".join(f'"{key}"' for key in real), ", ".join(f":{key}" for key in real)
        db.executemany(f"INSERT INTO job ({columns}) VALUES ({slots})", map(copy, range(1, jobs)))


def opening_ms(page, party):
    page.goto("about:blank")
    page.goto(f"{party.url}/")
    return page.evaluate("window.listed")


def query_figures(party, name, query):
    began_s, cpu_before_s = time.perf_counter(), cpu_s([party])
    for _ in range(ROUNDS):
        party.get("/jobs", max_size=51, **query)
    wall_s, used_s = time.perf_counter() - began_s, cpu_s([party]) - cpu_before_s
    return [
        Figure(f"{name}, of {SIZES[1]:,}", 1000 * wall_s / ROUNDS, "ms"),
        Figure("  the server's CPU time", 1000 * used_s / ROUNDS, "ms"),
    ]


def main():
    with (
        tempfile.TemporaryDirectory(prefix="fedsched-") as folder,
        closing(Network(Path(folder), ids=("small", "large"))) as network,
        chromium() as browser,
        profile(browser, [party.url for party in network]) as context,
    ):
        small, large = network.start()
        context.add_init_script(WATCH)
        page = context.new_page()
        for party, jobs in zip(network, SIZES, strict=True):
            fill(party, jobs)
            page.goto(party.client.dashboard_link())
            page.evaluate("window.listed")
        # In turns, so that other load on the machine falls on both alike.
        rounds = [(opening_ms(page, small), opening_ms(page, large)) for _ in range(ROUNDS)]
        few, many = map(statistics.median, zip(*rounds, strict=True))
        page.close()
        queries = [figure for each in QUERIES.items() for figure in query_figures(large, *each)]
    finish(
        [
            Figure(f"Opening the list, {SIZES[0]:,} jobs", few, "ms"),
            Figure(f"Opening the list, {SIZES[1]:,} jobs", many, "ms"),
            Figure("Their ratio", many / few, "times", at_most=2),
            *queries,
        ]
    )


if __name__ == "__main__":
    main()
