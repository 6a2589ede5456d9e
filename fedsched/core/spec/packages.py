"""Fixes which version of each package a job runs, and checks that a member may run it."""

from collections.abc import Iterator, Mapping

from fedsched.core.spec.catalog import Catalog
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.plan import Plan
from fedsched.core.spec.spec import JobSpec

# The code of the note with which a member holds a job until an admin has answered an offer.
AWAITS_OFFER = "awaits_offer"


def pin(spec: JobSpec, catalog: Catalog) -> JobSpec:
    """Names the current version of each package, except that a prediction keeps those of its training."""
    packages = {}
    for uses in sorted({step.uses for step in spec.steps.values()}):
        info = catalog.components.get(uses)
        if uses in spec.packages and (spec.model or info is None):
            packages[uses] = spec.packages[uses]
        elif info and info.package:
            packages[uses] = info.digest
    return spec.model_copy(update={"packages": packages})


def _used_at(plan: Plan, party: str) -> dict[str, str]:
    """Each component that the party runs, and a step that uses it."""
    return {plan.spec.steps[step].uses: step for step, _ in plan.work_at(party)}


def awaited(plan: Plan, me: str, catalog: Catalog) -> Fault | None:
    """The note that says which offer the job waits for here, if it does."""
    for uses in _used_at(plan, me) if plan.spec.packages else ():
        if name := catalog.offered.get(digest := plan.spec.packages.get(uses, "")):
            return Fault(
                code=AWAITS_OFFER,
                message=f"The job waits for party {me} to accept the offer of package {name}.",
                hint=f"An admin of party {me} can read it with `fedsched component review {name}`, "
                f"and run `fedsched component accept {name} --digest {digest}`.",
                party_id=me,
            )
    return None


def mismatches(plan: Plan, me: str, catalog: Catalog, trained: Mapping[str, str]) -> Iterator[Fault]:
    """A new run must name the current version, or in a prediction the one that `trained` the model here."""
    for uses, step in _used_at(plan, me).items():
        wanted, info = plan.spec.packages.get(uses), catalog.components.get(uses)
        kept = f"{uses}@{wanted}" in catalog.versions
        if wanted is None:
            if info and info.package and any(uses in _used_at(plan, p) for p in plan.members if p != me):
                yield Fault(
                    code="package",
                    message=f"At party {me}, {uses} comes from package {info.package}, and the job names no digest of it.",
                    hint="The initiator must install that package too, with `fedsched component add`.",
                    path=("steps", step, "uses"),
                )
            elif (own := plan.packages.get(uses)) and f"{uses}@{own}" not in catalog.versions:
                yield Fault(
                    code="package",
                    message=f"The job needs {uses} from the package with digest {own[:12]}, which party {me} has removed.",
                    hint=f"Party {me} can add that version again with `fedsched component add`.",
                    path=("steps", step, "uses"),
                )
        elif (
            (info or kept)
            and not (info and info.digest == wanted)
            and not (kept and trained.get(uses) == wanted)
        ):
            here = f"has digest {info.digest[:12]}" if info else "is no longer current"
            yield Fault(
                code="package",
                message=f"The parties' copies of {uses} differ: the job needs the package with digest {wanted[:12]}, "
                f"and the copy at party {me} {here}.",
                hint="Agree on one version, and send it with `fedsched component offer`.",
                path=("steps", step, "uses"),
            )
