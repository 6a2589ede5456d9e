"""Checks quorums: who really ran each version of a step, against the spec and against what the job records."""

import json

from tests.simulator.timeline import require


class Attendance:
    def __init__(self, world):
        self._world = world
        self._seats = {}  # By job, step and version: the parties that its tasks were told of, by role.
        self._runs = {}  # The same, for its run.

    def absent(self, party, job_id):
        """By absent party, the steps that it took part in, as `party` has recorded it."""
        [(text,)] = self._world.sites[party].disk.rows("SELECT absent FROM job WHERE job_id = ?", job_id)
        return {each["party_id"]: each["steps"] for each in json.loads(text or "[]")}

    def task_starts(self, order, spec, run):
        key, version = order.key, order.key[:3]
        self._runs[version] = run
        require(self._seats.setdefault(version, order.parties) == order.parties, f"{key} has other partners")
        require(key.party_id in order.parties[key.role], f"{key} starts at a party that is absent")
        for role in spec["steps"][key.step]["roles"]:
            asked = set(spec["parties"][role]).difference(spec.get("without", ()))
            present = set(order.parties.get(role, ()))
            require(present <= asked, f"{key} runs with a party that was left out")
            require(
                len(present) >= spec.get("quorum", {}).get(role, len(asked)), f"{key} runs below the quorum"
            )
        for earlier, seats in self._seats.items():
            if earlier[:2] == version[:2] and earlier < version and self._runs[earlier] == run:
                require(
                    _parties(order.parties) <= _parties(seats), f"{key} runs with a party that was dropped"
                )

    def job_succeeds(self, site, job_id, spec):
        """The record of who took part must be that of each step's last version, unless that was reused."""
        absent = self.absent(site.id, job_id)
        require(site.id not in absent, f"job {job_id} went on without its initiator")
        for step, definition in spec["steps"].items():
            [(last,)] = site.disk.rows(
                "SELECT MAX(version) FROM task WHERE job_id = ? AND step = ?", job_id, step
            )
            if (seats := self._seats.get((job_id, step, last))) is not None:
                named = {party for role in definition["roles"] for party in spec["parties"][role]}
                recorded = {party for party in named if step in absent.get(party, [step])}
                require(
                    recorded == _parties(seats), f"job {job_id} records {recorded} for {step}, not {seats}"
                )

    def at_rest(self, job_id, submitted):
        views = {party: self.absent(party, job_id) for party in submitted.spec.members()}
        absent = views[submitted.initiator]
        require(all(view == absent for view in views.values()), f"parties disagree on who is absent: {views}")
        if submitted.sound and not (
            self._world.plan_of_faults.any or submitted.stopped or submitted.left_out
        ):
            granting = [party for party in absent if self._world.sites[party].grants]
            require(not granting, f"job {job_id} went on without {granting} for no reason")


def _parties(seats):
    return {party for parties in seats.values() for party in parties}
