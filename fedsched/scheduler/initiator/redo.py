"""Works out where the steps of a rerun go on from, and words why each is done again."""

from collections.abc import Collection, Mapping

from fedsched.core.coordination.reasons import at_parties
from fedsched.core.protocol.reports import Cause, Findings
from fedsched.core.spec.plan import Plan

_CAUSES: dict[Cause, str] = {
    "table": "a table that it read has been replaced",
    "code": "its component has changed",
    "terms": "its terms have changed",
    "output": "its output is gone",
}
STEPS_EXPLAINED_MAX = 20


def resume_points(
    plan: Plan, redo: Collection[str], afresh: Collection[str], found: Mapping[str, Findings]
) -> dict[str, int]:
    """For each step whose inputs stay as they are, the highest checkpoint that all of its tasks can resume at."""
    points = {}
    for step in redo:
        if step not in afresh and not any(source in redo for source in plan.upstream[step]):
            saved = [set(found[seat.party_id].checkpoints.get(step, ())) for seat in plan.working_seats[step]]
            if saved and (common := set.intersection(*saved)):
                points[step] = max(common)
    return points


def explain(
    plan: Plan,
    redo: Collection[str],
    afresh: Mapping[str, str],
    resume: Mapping[str, int],
    found: Mapping[str, Findings],
) -> list[str]:
    """A sentence for each step that the run begins at, and one for the rest. `afresh` holds reasons by step."""

    def why(step: str) -> str | None:
        if step in afresh:
            return afresh[step]
        for cause, text in _CAUSES.items():
            if parties := [party for party, each in found.items() if each.causes.get(step) == cause]:
                return f"{text} at {at_parties(parties)}"
        return None

    first = [step for step in plan.order if step in redo and not any(s in redo for s in plan.upstream[step])]
    first = first[:STEPS_EXPLAINED_MAX]
    notes = [
        f"Step {step} goes on from checkpoint {resume[step]}."
        if step in resume
        else f"Step {step} runs from its start: {why(step) or 'it had not finished'}."
        for step in first
    ]
    if later := [step for step in plan.order if step in redo and step not in first]:
        more = f" and {extra} more" if (extra := len(later) - STEPS_EXPLAINED_MAX) > 0 else ""
        notes.append(f"These steps follow: {', '.join(later[:STEPS_EXPLAINED_MAX])}{more}.")
    return notes
