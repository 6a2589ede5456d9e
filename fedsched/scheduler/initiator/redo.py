"""Works out where the steps of a rerun go on from, and words why each is done again."""

from collections.abc import Collection, Mapping

from fedsched.core.coordination.reasons import at_parties, left_out
from fedsched.core.protocol.reports import Cause, Findings
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.preflight import Components
from fedsched.core.spec.quorum import Absence, exchanges

_CAUSES: dict[Cause, str] = {
    "table": "a table that it read has been replaced",
    "code": "its component has changed",
    "terms": "its terms have changed",
    "output": "its output is gone",
}
STEPS_EXPLAINED_MAX = 20


def absences(
    plan: Plan, answers: Mapping[str, Findings], kept: Collection[str], missed: Mapping[str, Collection[str]]
) -> list[Absence]:
    """Those that the rerun leaves out, and those that found a fault or gave no answer.

    `missed` has, for each step that has been started, the parties that its last version ran without.
    """
    reasons = {party: left_out(party) for party in plan.spec.without}
    reasons |= {
        p: " ".join(fault.message for fault in each.faults) for p, each in answers.items() if each.faults
    }
    return [
        Absence(
            party_id=party,
            reason=reason,
            steps=list(
                dict.fromkeys(s for s, _ in plan.work_at(party) if s in kept and party not in missed[s])
            ),
        )
        for party, reason in reasons.items()
    ]


def changed_parties(
    plan: Plan, absent: Collection[str], missed: Mapping[str, Collection[str]], components: Components
) -> dict[str, str]:
    """The steps that a party has come back to, or whose results hold the part of one that is left out; and why."""
    why = {}
    for step, parties in missed.items():
        if back := [party for party in parties if party not in absent]:
            why[step] = f"it ran without {at_parties(back)}"
        elif gone := [
            party
            for role, party in plan.working_seats[step]
            if party in plan.spec.without and party not in parties and exchanges(plan, step, role, components)
        ]:
            why[step] = f"it ran with {at_parties(gone)}"
    return why


def resume_points(
    plan: Plan, redo: Collection[str], afresh: Collection[str], found: Mapping[str, Findings]
) -> dict[str, int]:
    """For each step whose inputs stay as they are, the highest checkpoint that all of its tasks can resume at."""
    points = {}
    for step in redo:
        if step not in afresh and not any(source in redo for source in plan.upstream[step]):
            present = [found[party] for _, party in plan.working_seats[step] if party in found]
            saved = [set(each.checkpoints.get(step, ())) for each in present]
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
