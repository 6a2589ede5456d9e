"""Says which steps of a job can go on without some of its parties, and who took part in each."""

from collections.abc import Collection, Iterator

from pydantic import BaseModel, Field

from fedsched.core.names import Id, Name
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.graph import MAX_STEPS
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.preflight import Components, talks
from fedsched.core.status import Text


class Absence(BaseModel):
    """A party that a run goes on without."""

    party_id: Id
    reason: Text
    steps: list[Name] = Field(default=[], max_length=MAX_STEPS)  # Those that it did take part in.


def took_part(plan: Plan, absent: Collection[Absence]) -> dict[str, list[str]]:
    """By step, the parties that ran it, or that are to run it if it is not done yet."""
    done = {each.party_id: set(each.steps) for each in absent}
    return {
        step: sorted({party for _, party in plan.working_seats[step] if step in done.get(party, (step,))})
        for step in plan.order
    }


def exchanges(plan: Plan, step: str, role: str, components: Components) -> bool:
    """Whether that role's tasks of the step send or receive messages, or may for all that this party knows."""
    info = components.get(plan.spec.steps[step].uses)
    if info is not None and info.predicts_alone and plan.spec.model is not None:
        return False
    for seat in plan.working_seats[step]:
        if seat.role == role:
            pairs = talks(plan, step, seat, info) if info else None
            if pairs is None or any(role in pair or "*" in pair for pair in pairs):
                return True
    return False


def check_quorum(plan: Plan, components: Components) -> Iterator[Fault]:
    """Checks that each step can do without the parties that the job may do without."""
    spec = plan.spec
    for role, parties in spec.parties.items():
        left_out = [party for party in parties if party in spec.without]
        for step in plan.order if left_out or role in spec.quorum else ():
            info = components.get(spec.steps[step].uses)
            if info is None or role in info.optional or (info.pools and role != "guest"):
                continue
            if exchanges(plan, step, role, components):
                needs = f"Step {step} needs every {role}, since {info.name} cannot go on without one"
                if role in spec.quorum:
                    message = f"{needs}, so that role can have no quorum."
                    yield Fault(message=message, hint="Take it out of `quorum`.", path=("quorum", role))
                else:
                    message = f"{needs}, so the job cannot run without {', '.join(left_out)}."
                    yield Fault(message=message, hint="Run it again once every party is there.")
