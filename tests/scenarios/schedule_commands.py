"""The commands of a scenario script that are about schedules."""

from functools import partial

from fedsched.core.units import parse_duration, rfc3339
from fedsched.operation import schedules
from tests.simulator.schedules import FIRINGS, Threads, add_schedule, ms_of, set_clock, upload
from tests.simulator.users import Submitted


class ScheduleCommands:
    """A part of `Commands`. A schedule's jobs are called NAME1, NAME2 and so on."""

    def do_cron(self, name, parties, *fields, zone="UTC", takes="10s"):
        self._schedule(name, parties.split(","), takes, cron=" ".join(fields), timezone=zone)

    def do_on_upload(self, name, parties, glob, takes="10s"):
        self._schedule(name, parties.split(","), takes, on_upload=glob)

    def _schedule(self, name, members, takes, **when):
        site = self.world.sites[members[0]]
        spec = add_schedule(self._services(site.id), name, members, int(parse_duration(takes) * 1000), **when)
        Threads(self.world, site)
        self.world.observers.append(partial(self._say_firings, site, name, spec, set(), []))

    def _say_firings(self, site, name, spec, said, jobs):
        for firing_id, its_name, due_ms, table, _, outcome, job_id, reason in site.disk.rows(FIRINGS):
            if its_name != name or outcome == "owed" or (firing_id, outcome) in said:
                continue
            said.add((firing_id, outcome))
            if job_id and job_id not in jobs:
                jobs.append(job_id)
                named = spec.model_copy(update={"name": f"{name}{len(jobs)}"})
                self._job_ids[named.name] = job_id
                self.world.submitted[job_id] = Submitted(named, site.id, sound=False)
            self.world.say(f"{name} fires for {table or rfc3339(due_ms)}: {outcome}. {reason or ''}".strip())

    def do_clock(self, party, time):
        set_clock(self.world, self.world.sites[party], ms_of(time))

    def do_arrive(self, party, table):
        upload(self._services(party), table)

    def do_make_up(self, name, party, time):
        # Nothing here can wait for the partners' answers, so it is for a schedule of one party.
        self._services(party).firings.run(name, time, None, "admin")

    def do_suspend(self, name, party):
        schedules.pause(self._services(party).store, name, "admin")

    def do_resume(self, name, party):
        schedules.resume(self._services(party).store, name, "admin")
