"""Checks that no run starts at a party without that party's consent, judged from what its users really did."""

from collections import defaultdict

from tests.simulator.timeline import require

TABLE = "data/rows"


class ConsentLedger:
    """A run needs grants to all partners, a user's own act, or to be a retry of such a run on the same data."""

    def __init__(self):
        self.given = set()  # (party, job, run), for each submission, approval and rerun by a user there.
        self._retries = set()
        self._endings = {}  # By job and run, at the initiator.
        self._read = defaultdict(set)  # By party and job: each step, role and version of the table read.

    def _covers(self, *run):
        return run in self.given or run in self._retries

    def job_changed(self, site, job_id, initiator, run, status, is_new_run):
        if initiator == site.id:
            self._endings[job_id, run] = status
            if not run:
                self.given.add((site.id, job_id, 0))
        if (
            is_new_run
            and self._covers(site.id, job_id, run - 1)
            and self._endings.get((job_id, run - 1)) in ("failed", "timeout")
            and all(version == site.table_version() for *_, version in self._since(site, job_id, run - 1))
        ):
            self._retries.add((site.id, job_id, run))

    def _since(self, site, job_id, run):
        """What was read under the consent that covers this run."""
        while (site.id, job_id, run) not in self.given:
            run -= 1
        return [read for its_run, *read in self._read[site.id, job_id] if its_run >= run]

    def task_starts(self, site, order, run, members):
        key, versions = order.key, [file.read_text() for file in order.tables.values()]
        granted = {peer for (peer,) in site.disk.rows("SELECT peer FROM peer_grant")}
        if members - granted - {site.id}:
            require(self._covers(site.id, key.job_id, run), f"{key} starts without consent to run {run}")
            for step, role, version in self._since(site, key.job_id, run):
                require(
                    (step, role) != (key.step, key.role) or [version] == versions,
                    f"{key} is tried again on other data, without a new consent",
                )
        self._read[site.id, key.job_id].update((run, key.step, key.role, version) for version in versions)
