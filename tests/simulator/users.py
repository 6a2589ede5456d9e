"""People who submit, approve, stop and rerun jobs at awkward moments."""

from dataclasses import dataclass

from fedsched.core.errors import FedschedError, Unavailable
from fedsched.core.jobfile.draft import Draft
from fedsched.core.spec.spec import JobSpec
from tests.simulator.engine import AT_ITS_END, WHILE_IT_RUNS


@dataclass
class Submitted:
    spec: JobSpec
    initiator: str
    sound: bool  # Nothing in the job itself can make it end badly.
    stopped: bool = False
    left_out: bool = False  # A rerun was asked to go without a party.


class Users:
    def __init__(self, world, busy_ms):
        self._world = world
        self.acknowledged = {}
        self.planned = 0
        chance = world.chance
        crowd = world.happens(0.08)
        for _ in range(chance.randint(8, 14) if crowd else chance.randint(1, 3)):
            self._plan(chance.uniform(0, 300 if crowd else busy_ms / 2), self._submit, crowd)

    def _plan(self, delay_ms, act, *arguments):
        def run():
            self.planned -= 1
            act(*arguments)

        self.planned += 1
        self._world.after(delay_ms, run)

    def _at(self, party_id, what, act):
        """Returns what the user is told; None for a refusal or an outage."""
        world = self._world
        if not (nodes := [node for node in world.sites[party_id].nodes if node and node.responsive]):
            return None
        node = world.chance.choice(nodes)
        world.note("a user at", node, what)

        def attempt():
            try:
                return act(node.services)
            except Unavailable:
                raise
            except FedschedError as error:
                world.note("and is refused:", error.message)

        return node.do(attempt)

    def _spec(self, crowd):
        world, chance = self._world, self._world.chance
        size = 7 if world.has_quorums else chance.choice([1, 2, 2, 2, 3, 3, 7])
        members = chance.sample(sorted(world.sites), min(len(world.sites), size))
        parties = {
            "guest": members[:1],
            "host": members[1:],
            "arbiter": members[-1:] if world.happens(0.3) else [],
        }
        parties = {role: ids for role, ids in parties.items() if ids}
        steps, sound = {}, True
        plain = chance.choice(["work", "pool"]) if world.has_quorums else "work"
        for name in "abcd"[: 1 if crowd else chance.choice([1, 2, 2, 3, 4])]:
            step = steps[name] = {
                "uses": "read" if world.has_tables and world.happens(0.6) else plain,
                "roles": chance.sample(sorted(parties), chance.randint(1, len(parties)))
                if world.happens(0.2)
                else [],
                "needs": [earlier for earlier in steps if world.happens(0.6)],
                "with": {"ms": chance.choice([5, 300, 2500]), "talks": int(world.happens(0.5))},
                "cores": chance.choice([1, 1, 2, 3]),
                "need_run": not world.happens(0.05),
                "retries": chance.choice([0, 0, 2]),
                "retry_delay": 0.2,
            }
            if world.happens(0.35 if world.has_tables else 0.18):
                spoilt = {"unstorable": chance.choice([AT_ITS_END, WHILE_IT_RUNS])}
                fault = spoilt if world.happens(0.25) else {"fail_versions": 1}
                step["at"] = {chance.choice(step["roles"] or sorted(parties)): fault}
                sound &= step["retries"] > 0
            if world.happens(0.05):
                step["timeout"], sound = 1, False
        extras = {"priority": chance.choice([0, 0, 5]), "polled": world.happens(0.05)}
        if world.has_quorums and world.happens(0.9):
            extras["quorum"] = {"host": chance.randint(1, len(parties["host"]) - 1)}
            extras["quorum_wait"] = chance.choice([0.5, 0.5, 2, 60])
        return (
            JobSpec.model_validate({"parties": parties, "steps": steps, **extras}),
            chance.choice(members),
            sound,
        )

    def _submit(self, crowd, again=None):
        world = self._world
        spec, initiator, sound = again or self._spec(crowd)
        opened = self._at(
            initiator, "submits", lambda services: services.submission.open(Draft(spec), "user")
        )
        if opened is None:
            return
        job_id = opened[0]
        world.note("and gets job", job_id, spec.text())
        self.acknowledged[job_id] = Submitted(spec, initiator, sound)
        at_ms = 0
        while not crowd and world.happens(0.45):
            at_ms += world.chance.choice([30, 400, 4000]) * world.chance.random()
            self._plan(at_ms, world.chance.choice([self._stop_and_rerun, self._stop, self._rerun]), job_id)
        at_ms = 0
        while world.has_tables and not crowd and world.happens(0.7):
            at_ms += world.chance.choice([400, 4000]) * world.chance.random()
            self._plan(at_ms, world.chance.choice([self._upload, self._retry, self._retry]), job_id)
        if again is None and world.happens(0.1):
            self._plan(
                6000, self._submit, crowd, (spec.model_copy(update={"reuse": job_id}), initiator, sound)
            )

    def _member(self, job_id):
        return self._world.chance.choice(self.acknowledged[job_id].spec.members())

    def _stop(self, job_id):
        member = self._member(job_id)
        self.acknowledged[job_id].stopped = True
        if self._at(member, f"stops {job_id}", lambda services: services.user_actions.stop(job_id, "user")):
            self._world.watchman.user_stopped(self._world.sites[member], job_id)

    def _stop_and_rerun(self, job_id):
        self._stop(job_id)
        self._plan(self._world.chance.choice([0, 50]), self._rerun, job_id)

    def _upload(self, job_id):
        site = self._world.sites[self._member(job_id)]
        self._at(site.id, "replaces the table", lambda services: site.upload(services.store.db))

    def _rerun(self, job_id):
        self._retry(job_id, self._world.chance.choice([None, *self.acknowledged[job_id].spec.steps]))

    def _retry(self, job_id, step=None):
        site = self._world.sites[self._member(job_id)]
        without = [self._member(job_id)] if self._world.has_quorums and self._world.happens(0.3) else []
        self.acknowledged[job_id].left_out |= bool(without)
        self._at(
            site.id,
            f"reruns {job_id} from {step} without {without}",
            lambda services: site.rerun(services, job_id, step, {}, without),
        )

    def look_at_inbox(self, site):
        """The admin of a party that grants nothing approves what has come, now and then."""
        for (job_id,) in site.disk.rows("SELECT job_id FROM job WHERE consent = 'held' AND ended_ms IS NULL"):
            self._at(
                site.id, f"approves {job_id}", lambda services, job_id=job_id: site.approve(services, job_id)
            )
        self._world.after(1500, self.look_at_inbox, site)
