"""Gives a task its party's terms, with the checks and the noise that enforce them."""

import hashlib
import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from fedsched.core.errors import StepError
from fedsched.core.protocol.task_requests import (
    Answer,
    BoundaryRequest,
    MatchRecord,
    SeedRequest,
    TaskRequest,
)
from fedsched.core.terms import (
    CLIP,
    NOISE,
    Allowance,
    Terms,
    grown_deviation,
    growth,
    how_to_agree,
    strictest,
)


class TaskTerms:
    """`ctx.terms`: the strictest of this party's terms with `partners`, who are all other parties in the job.

    A refusal is read by partners, so it names the rule and never the figure that broke it.
    """

    clip = CLIP
    deviation = NOISE  # Of what `noise` adds.

    def __init__(
        self,
        party_id: str,
        by_partner: Mapping[str, Terms],
        roles: Mapping[str, Sequence[str]],
        ask: Callable[[TaskRequest], Answer],
    ) -> None:
        self._me, self._by_partner, self._roles, self._ask = party_id, by_partner, roles, ask
        terms = strictest(by_partner.values())
        self.partners = sorted(by_partner)
        self.rows, self.exact, self.min_rows = terms.rows, terms.exact, terms.min_rows
        self.min_cell, self.max_classes = terms.min_cell, terms.max_classes

    def toward(self, *receivers: str | tuple[str, str]) -> "TaskTerms":
        """The terms with only those who run this step in these roles, or at these (role, party_id) pairs."""
        parties = {
            party
            for to in receivers
            for party in (self._roles.get(to, ()) if isinstance(to, str) else [str(to[1])])
        }
        kept = {party: terms for party, terms in self._by_partner.items() if party in parties}
        return TaskTerms(self._me, kept, self._roles, self._ask)

    def require(self, allowance: Allowance, what: str) -> None:
        """Fails the step unless `rows`, or `exact`, is allowed. `what` is what a partner would learn."""
        for partner, terms in self._by_partner.items():
            if not getattr(terms, allowance):
                problem = f"Party {partner} would learn {what}, which needs `{allowance}`"
                raise self._refusal(partner, f"{problem} from party {self._me}.", f"--allow {allowance}")

    def require_rows(self, count: int, what: str) -> None:
        """Fails the step if `what`, such as "The intersection", has fewer than `min_rows` rows."""
        for partner, terms in self._by_partner.items():
            if count < terms.min_rows:
                problem = (
                    f"{what} has fewer than {terms.min_rows} rows, the floor `min_rows` of party {self._me}."
                )
                raise self._refusal(partner, problem, "--min-rows N")

    def require_cells(self, counts: ArrayLike, what: str) -> None:
        """Fails the step if any of these bins, cells or classes, such as "A class", has fewer than `min_cell` rows."""
        for partner, terms in self._by_partner.items():
            if terms.min_cell and (np.asarray(counts) < terms.min_cell).any():
                floor = f"a tenth of the floor `min_rows` of party {self._me}"
                raise self._refusal(
                    partner, f"{what} has fewer than {terms.min_cell} rows, {floor}.", "--min-rows N"
                )

    def require_classes(self, count: int) -> None:
        for partner, terms in self._by_partner.items():
            if count > (terms.max_classes or count):
                problem = f"The label has more than {terms.max_classes} classes, the most that party {self._me} allows."
                raise self._refusal(partner, problem, "--min-rows 0")

    def _refusal(self, partner: str, problem: str, options: str) -> StepError:
        return StepError(f"{problem} {how_to_agree(self._me, partner, options)}")

    def fingerprint(self, *inputs: Any) -> bytes:
        """Stands for these values, and the steps that made this task's inputs, without saying anything of them."""
        return self._seed(SeedRequest(digest=f"fingerprint:{_digest(inputs)}"))

    def random(self, *inputs: Any, sums: int = 0, rows: int = 1) -> np.random.Generator:
        """A secret generator for noise, which gives the same again for the same inputs, made by the same steps.

        `inputs` must hold all that the noisy figures depend on: this party's values, and the partner's
        fingerprint of its own. The first time, `sums` over `rows` rows are charged to the budget with each
        partner that is not allowed `exact`, and the step fails if that is spent.
        """
        return np.random.default_rng(int.from_bytes(self._seed(self._draw(inputs, sums, rows))))

    def _draw(self, inputs: Sequence[Any], sums: int, rows: int, series: str = "") -> SeedRequest:
        charged = [party for party, terms in self._by_partner.items() if not terms.exact] if sums else []
        digest = f"noise:{_digest([*inputs, int(sums), int(rows)])}"
        return SeedRequest(digest=digest, partners=charged, sums=sums, rows=max(rows, 1), series=series)

    def noise(self, shape: int | Sequence[int], *inputs: Any, sums: int, rows: int) -> NDArray[np.float64]:
        """What to add, once, to sums of values within ±`clip`. Zeros if `exact`; otherwise as `random` says."""
        if self.exact:
            return np.zeros(shape)
        return self.random(np.ravel(shape), *inputs, sums=sums, rows=rows).normal(0, NOISE, shape)

    def growing_noise(
        self, *inputs: Any, series: Any, columns: int, sums: int, rows: int, repeats: int = 0
    ) -> tuple[np.random.Generator, float]:
        """As `random`, with the deviation for products with a partner's `columns`. It grows with each new `series`.

        `series` must stand for all the step's inputs at every party. The sets of rows in one series must not
        overlap, except for those that give as `repeats` how many such sets a row can be in.
        """
        answer = self._answer(self._draw([columns, repeats, *inputs], sums, rows, _digest(series)[:20]))
        # The same draw at two sizes could be solved for the exact sums.
        random = np.random.default_rng([answer.earlier, int(answer.seed, 16)])
        return random, 0.0 if self.exact else grown_deviation(answer.earlier, columns, repeats)

    def growing_random(
        self, kind: str, *inputs: Any, sums: int, rows: int
    ) -> tuple[np.random.Generator, float]:
        """As `random`, with a factor for the noise. It grows with each new draw of this `kind` on the table."""
        answer = self._answer(self._draw([kind, *inputs], sums, rows, f"{kind}-{secrets.token_hex(6)}"))
        return np.random.default_rng([answer.earlier, int(answer.seed, 16)]), growth(answer.earlier)

    def boundaries(self, column: str, *, known: Sequence[int] = (), new: Sequence[int] = ()) -> list[int]:
        """The ranks along a column at which partners without `exact` have had counts cut, in any job on its table.

        It then records `new` ones, but fails the step if others than `known` have come since those were read.
        """
        partners = [party for party, terms in self._by_partner.items() if not terms.exact]
        request = BoundaryRequest(digest=_digest(column)[:32], partners=partners, known=[*known], new=[*new])
        return self._answer(request).boundaries

    def record_match(self, partner: str, tested: int, matched: int | None) -> None:
        """Puts in the audit record how many ids a partner tested here, and how many matched."""
        if partner != self._me:
            self._seed(MatchRecord(partner=partner, tested=tested, matched=matched))

    def _seed(self, request: TaskRequest) -> bytes:
        return bytes.fromhex(self._answer(request).seed)

    def _answer(self, request: TaskRequest) -> Answer:
        if (answer := self._ask(request)).refusal is not None:
            raise StepError(answer.refusal)
        return answer


def _digest(value: Any) -> str:
    def plain(part: Any) -> Any:
        if isinstance(part, np.ndarray) and part.dtype != object:
            return [part.dtype.str, part.shape, hashlib.sha256(part.tobytes()).hexdigest()]
        if isinstance(part, pa.Table):
            return [part.column_names, part.columns]
        if isinstance(part, pa.Array | pa.ChunkedArray):
            return part.to_pylist()
        return part.tolist() if isinstance(part, np.ndarray | np.generic) else repr(part)

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()
