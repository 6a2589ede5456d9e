"""Defines what a running task asks of its own server. Requests and answers travel as messages, in JSON."""

import hashlib
from collections.abc import Collection, Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fedsched.core.names import Id
from fedsched.core.tasks import Seat
from fedsched.core.terms import ROWS_PER_SUM, how_to_agree

# The address of a task's own server. No role can have this name.
SERVER = Seat("(server)", "")


class SeedRequest(BaseModel):
    """Asks for a secret that depends only on `digest` and on how the task's inputs were made."""

    kind: Literal["seed"] = "seed"
    digest: str = Field(max_length=100)
    # To charge: the partners that will get noisy sums, how many sums, and over how many rows.
    partners: list[Id] = []
    sums: int = Field(default=0, ge=0)
    rows: int = Field(default=1, ge=1)
    # Stands for all the draws of one step. The answer says how many other series came before it.
    # Those that begin with the same "KIND-" are numbered apart from the rest.
    series: str = Field(default="", pattern="^([a-z]{1,7}-[0-9a-f]{12}|[0-9a-f]{0,20})$")

    @property
    def share(self) -> float:
        """The part of a table's budget that these sums take."""
        return self.sums * ROWS_PER_SUM / self.rows


class MatchRecord(BaseModel):
    """Says, for the audit record, how many ids a partner tested here, and how many matched if that is known."""

    kind: Literal["match"] = "match"
    partner: Id
    tested: int = Field(ge=0)
    matched: int | None = Field(ge=0)


class BoundaryRequest(BaseModel):
    """Asks where partners have had exact counts cut along a column, and records `new` places. A place is a rank."""

    kind: Literal["boundaries"] = "boundaries"
    digest: str = Field(pattern="^[0-9a-f]{32}$")  # Of the column's name.
    partners: list[Id]
    known: list[int] = []  # The earlier places that `new` were checked against.
    new: list[int] = []

    def settle(self, accounts: Sequence[Collection[str]]) -> tuple["Answer", set[str]]:
        """The answer, given each account's receipts, and the receipts that all of them must then have."""
        prefix = f"boundary {self.digest} "
        ranks = {
            int(each.removeprefix(prefix)) for own in accounts for each in own if each.startswith(prefix)
        }
        if self.new and not ranks <= {*self.known, *self.new}:
            return Answer(
                refusal="Another step has just counted along the same column. Run this one again."
            ), set()
        return Answer(boundaries=sorted(ranks)), {f"{prefix}{rank}" for rank in self.new}


class Answer(BaseModel):
    """The server's answer. With a `refusal`, the task fails for that reason."""

    seed: str = ""
    earlier: int = 0
    boundaries: list[int] = []
    refusal: str | None = None


TaskRequest = SeedRequest | MatchRecord | BoundaryRequest
TASK_REQUEST: TypeAdapter[TaskRequest] = TypeAdapter(Annotated[TaskRequest, Field(discriminator="kind")])


def receipt_for(seed: str, series: str, accounts: Sequence[Collection[str]]) -> tuple[str, int]:
    """The receipt for a draw, and the number of its series, given the receipts in each account to be charged.

    In a series a receipt is NUMBER:DRAW:SERIES. A draw that all have paid for keeps its number in any series.
    """
    draw = hashlib.sha256(seed.encode()).hexdigest()
    if not series:
        return draw, 0
    draw, number = draw[:32], 0
    for account in accounts:
        numbers: dict[str, int] = {}
        for receipt in sorted(each for each in account if ":" in each):
            its_number, its_draw, its_series = receipt.split(":")
            if its_series.rpartition("-")[0] != series.rpartition("-")[0]:
                continue
            if its_draw == draw and all(receipt in other for other in accounts):
                return receipt, int(its_number)
            numbers[its_series] = max(int(its_number), numbers.get(its_series, 0))
        number = max(number, numbers.get(series, 1 + max(numbers.values(), default=-1)))
    return f"{number}:{draw}:{series}", number


def over_budget(owner: str, partner: str, request: SeedRequest, spent: float) -> str | None:
    """Why the request must be refused, if `spent` of a budget is gone. It does not say how many rows there are."""
    if spent + request.share <= 1 + 1e-9:
        return None
    if request.share > 1:
        cause, remedy = "is too small for them", "Use fewer columns, classes, batches or folds, or more rows."
    else:
        cause, remedy = "is spent", "A job with the same inputs as an earlier one costs nothing."
    return (
        f"Party {partner} would get {request.sums:,} noisy sums about a table of party {owner}, whose budget "
        f"of one sum for every {ROWS_PER_SUM} rows {cause}. {remedy} {how_to_agree(owner, partner, '--allow exact')}"
    )
