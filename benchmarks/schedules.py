"""The CPU time of an idle party, without schedules and with 1,000."""

import io
import json
import time

from benchmarks.parties import cpu_s, parties
from benchmarks.report import Figure, finish

SCHEDULES = 1000
SETTLE_S, IDLE_S = 3, 40
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Asia/Tokyo")


def idle_percent(network):
    time.sleep(SETTLE_S)
    began_s, before_s = time.monotonic(), cpu_s(network)
    time.sleep(IDLE_S)
    return 100 * (cpu_s(network) - before_s) / (time.monotonic() - began_s)


def main():
    with parties(1) as network:
        client = network[9999].client
        job = {"parties": {"guest": ["9999"]}, "steps": {"work": {"uses": "noop"}}}
        client.upload_pipeline(io.BytesIO(json.dumps(job).encode()), name="work")
        without = idle_percent(network)
        month = (time.gmtime().tm_mon + 5) % 12 + 1  # Half a year away, so that none fires.
        for n in range(SCHEDULES):
            timed = {"cron": f"{n % 60} {n % 24} {n % 28 + 1} {month} *", "timezone": ZONES[n % len(ZONES)]}
            client.add_schedule(f"s{n}", pipeline="work", **(timed if n % 10 else {"on_upload": f"in{n}/*"}))
        with_them = idle_percent(network)
        assert len(client.schedules()) == SCHEDULES
    finish(
        [
            Figure("An idle party's CPU", without, "% of a core"),
            Figure(f"With {SCHEDULES:,} schedules", with_them, "% of a core", at_most=0.5),
        ]
    )


if __name__ == "__main__":
    main()
