"""Derives the order, seats and cores of a job from its spec."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property

from fedsched.core.spec.graph import topological_order
from fedsched.core.spec.spec import NEED_RUN, JobSpec, digest_of
from fedsched.core.tasks import Seat

# An arbiter only waits and sums, so its tasks take no slot.
FREE_ROLE = "arbiter"


class Plan:
    """Holds a job spec, and caches what is derived from it.

    All but `text`, `digest` and `spec` may be read only once `check_graph` has passed the spec.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.digest = digest_of(text)
        self.spec = JobSpec.model_validate_json(text)
        # By component, the digest of the package that this party runs it from.
        self.packages: Mapping[str, str] = self.spec.packages

    def keeping(self, packages: Mapping[str, str] | None) -> "Plan":
        """The same plan, with this party's own versions of the packages that the spec does not name."""
        if not packages:
            return self
        kept = copy(self)
        kept.packages = {**packages, **self.spec.packages}
        return kept

    @cached_property
    def members(self) -> list[str]:
        return self.spec.members()

    @cached_property
    def order(self) -> list[str]:
        return topological_order(self.spec)

    @cached_property
    def upstream(self) -> dict[str, list[str]]:
        return {name: step.upstream() for name, step in self.spec.steps.items()}

    @cached_property
    def downstream(self) -> dict[str, list[str]]:
        after: dict[str, list[str]] = {name: [] for name in self.order}
        for name in self.order:
            for source in self.upstream[name]:
                after[source].append(name)
        return after

    @cached_property
    def seats(self) -> dict[str, list[Seat]]:
        return {
            name: [Seat(role, party) for role in step.roles for party in self.spec.parties[role]]
            for name, step in self.spec.steps.items()
        }

    @cached_property
    def working_seats(self) -> dict[str, list[Seat]]:
        """Each step's seats, less those where it is skipped."""
        return {
            name: [
                seat
                for seat in self.seats[name]
                if self.spec.parameters(name, *seat).get(NEED_RUN, step.need_run)
            ]
            for name, step in self.spec.steps.items()
        }

    @cached_property
    def step_cores(self) -> dict[str, dict[str, int]]:
        """For each step, the cores that it takes at each party."""
        cores: dict[str, dict[str, int]] = {}
        for name, seats in self.working_seats.items():
            cores[name] = {}
            for seat in seats:
                if taken := self.task_cores(name, seat):
                    cores[name][seat.party_id] = cores[name].get(seat.party_id, 0) + taken
        return cores

    @cached_property
    def need(self) -> dict[str, int]:
        """The cores that the job reserves at each party."""
        return {
            party: self.spec.parallelism * max(cores.get(party, 0) for cores in self.step_cores.values())
            for party in self.members
        }

    def task_cores(self, step: str, seat: Seat) -> int:
        return 0 if seat.role == FREE_ROLE else self.spec.steps[step].cores

    def role_of(self, party: str) -> str:
        """The role that a party is addressed by in commands that concern the whole job."""
        return next(role for role, parties in self.spec.parties.items() if party in parties)

    def has_quorum(self, party: str) -> bool:
        """Whether a quorum covers each of the party's roles."""
        return all(
            role in self.spec.quorum for role, parties in self.spec.parties.items() if party in parties
        )

    def work_at(self, party: str) -> list[tuple[str, Seat]]:
        return [(s, seat) for s in self.order for seat in self.working_seats[s] if seat.party_id == party]

    def with_downstream(self, steps: Iterable[str]) -> set[str]:
        chosen = set(steps)
        for name in self.order:
            if any(source in chosen for source in self.upstream[name]):
                chosen.add(name)
        return chosen

    def changed_since(self, before: "Plan") -> set[str]:
        """The steps that would not do the same as they did in an earlier run."""

        def content(plan: Plan, step: str) -> object:
            definition = plan.spec.steps[step]
            parameters = [(seat, plan.spec.parameters(step, *seat)) for seat in plan.seats[step]]
            return definition.uses, definition.inputs, definition.need_run, parameters, plan.spec.model

        return {s for s in self.order if s not in before.spec.steps or content(before, s) != content(self, s)}
