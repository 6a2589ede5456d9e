"""Cross-products with noise, for parties that do not allow `exact`.

The noise is drawn once for the rows and columns, and never for the weights. All that a party sends afterwards is
computed from the noisy figures, so no choice of weights and no number of jobs shows a partner more than those.
"""

import copy
import math

import numpy as np
import pyarrow as pa

from fedsched import Context
from fedsched.components.communicator import Communicator
from fedsched.components.crypto import products, spreading
from fedsched.components.learn.linear.bounding import Bounded, extremes_for
from fedsched.components.learn.linear.cross_products import Batch, Keys
from fedsched.components.learn.linear.disclosure import Agreement
from fedsched.components.learn.linear.estimates import HostsPart, simulated_columns
from fedsched.components.learn.linear.optimizers import Vector
from fedsched.components.learn.linear.scaling import divided


class NoisyBatch:
    """Stands in for a `Batch` of some rows, with noisy means, scales and products of bounded columns."""

    def __init__(
        self,
        ctx: Context,
        comm: Communicator,
        keys: Keys,
        spread: spreading.Spread,
        ids: pa.ChunkedArray,
        features: Vector,
        targets: Vector,
        *,
        classifies: bool,
        agreed: Agreement,
        repeats: int,
    ) -> None:
        """A host's `targets` has no columns."""
        terms, min_cell, columns = ctx.terms, agreed.min_cell, np.column_stack([features, targets])
        self._comm, (self.rows, self._features), width = comm, features.shape, columns.shape[1]
        # With the ids in it, a fingerprint does not say whether two sets of rows have equal cells.
        # A partner can move `min_cell`, which moves the bounds: with the same noise, it would see that exactly.
        own = terms.fingerprint(ids, columns, min_cell, classifies)
        offer = {"fingerprint": own, "columns": width, "features": self._features}
        partners = dict(sorted(comm.all_gather("columns", offer).items()))
        widths = [each["columns"] for each in partners.values()]
        theirs = [each["fingerprint"] for each in partners.values()]
        sums = max(sum(widths), 1)
        secret, grown = terms.growing_noise(
            own,
            theirs,
            series=agreed.series,
            columns=sums,
            sums=sums,
            rows=agreed.budget_rows,
            repeats=repeats,
        )
        noise = secret.normal(0, grown, (width, sum(widths)))
        deviations = sorted([grown, *comm.all_gather("deviation", grown).values()])
        if partners and deviations[-1] > terms.deviation:
            ctx.warn(
                "Some sums have more noise than usual, since their rows were summed before: in a job with other "
                "inputs, or in another fold, batch or input. On few rows, the model and its metrics suffer. "
                "Each party can lift its noise with `--allow exact`."
            )

        random = terms.random("own figures", own)
        extremes = extremes_for(min_cell, width, random, terms.deviation)
        if classifies:
            extremes[self._features :] = 0  # Classes have a floor of their own.
        bounded = Bounded.of(columns, extremes, terms.clip, terms.deviation)
        constant = (bounded.scales == 0) & (np.arange(width) < self._features)
        if constant.any():
            print(f"{constant.sum()} columns have one value in all or nearly all rows, and are not trained.")
        deviation = 0 if terms.exact else terms.deviation
        if grown > terms.deviation:
            # Else means and scales could be averaged over many sets of rows, with and without one of them.
            deviation *= grown / (2 * terms.clip * math.sqrt(sums))
            random = secret
        self._values, self._exact_scales = bounded.values, bounded.scales
        self._means = bounded.means + bounded.scales * random.normal(0, deviation, width) / self.rows
        self._means[constant] = 0  # Else it would be trained as an intercept, and misjudge its rare rows.
        self._scales = bounded.scales * np.exp(random.normal(0, deviation, width) / self.rows)
        # Sums are in fixed point, so what is in a regression's units is first divided by this.
        self.unit: float = (
            1.0 if classifies else comm.broadcast("unit", self._scales[-1] if comm.is_guest else None) or 1.0
        )
        upper = np.triu(random.normal(0, deviation, (width, width)))
        to_own = upper + np.triu(upper, 1).T
        product = bounded.values.T @ bounded.values + to_own
        self._simulated = simulated_columns(bounded.values, product, random, deviation, terms.clip)

        self._batch = Batch(
            comm, keys, bounded.values, spread, products.Matrix.encode(bounded.values, terms.clip)
        )
        by_partner = dict(
            zip(partners, np.split(noise, np.cumsum(widths, dtype=int), axis=1)[:-1], strict=True)
        )
        self._batch.add_noise(to_own, by_partner)

        # Noise can leave the loss without a minimum. This outweighs the noise's most negative eigenvalue.
        everyone = [offer, *partners.values()]
        ridge = 2 * math.hypot(*deviations[-2:]) * math.sqrt(sum(each["features"] for each in everyone))
        self._ridge = ridge * (np.arange(width) < self._features)

    @property
    def moments(self) -> tuple[Vector, Vector]:
        """The noisy means and scales of the features, and then of the targets."""
        return self._means, self._scales

    def standardized(self, centres: Vector, scales: Vector) -> "NoisyBatch":
        """The same sums, as those of the columns in other units."""
        other, untrained = copy.copy(self), (self._scales == 0) & (np.arange(len(scales)) < self._features)
        other._means = np.where(untrained, 0, divided(self._means - centres, scales))
        other._scales = divided(self._scales, scales)
        return other

    def correlate(self, coefficients: Vector) -> Vector:
        """As `Batch.correlate`. An intercept's coefficient, if there is one, follows those of the features."""
        intercept = list(range(self._features, self._features + coefficients.shape[1] - len(self._means)))
        varying = np.delete(coefficients, intercept, axis=1)
        mean = varying @ self._means + coefficients[:, intercept].sum(axis=1)
        total = self.rows * (mean + sum(self._comm.all_gather("mean_part", mean).values()))
        scaled = varying * self._scales
        sums = (self._batch.correlate(scaled) + self._ridge * scaled) * self._scales
        sums += np.outer(total, self._means)
        return np.asarray(np.insert(sums, self._features, total, axis=1) if intercept else sums)

    def hosts_part(self, weights: Vector) -> HostsPart | None:
        """What the sums say of the hosts' part of the scores. Only the guest gets it, and must not send it on."""
        comm, count = self._comm, len(weights)
        own = np.zeros((count, len(self._means)))
        own[:, : self._features] = weights[:, : self._features] / self.unit
        if not comm.is_guest:
            scaled = own * self._scales
            covariance = scaled @ self._batch.correlate(scaled).T / self.rows
            comm.gather(
                "part_moments",
                (own @ self._means, covariance, np.roll(self._simulated @ scaled[0], comm.rank)),
            )
            return None
        sums = self._batch.correlate(np.zeros_like(own), own_noise=False)
        means, covariances, shapes = zip(*comm.gather("part_moments", None)[1:], strict=True)
        covariance = np.sum(covariances, axis=0)

        # A regression on the guest's part and the targets. One on all its columns would magnify the noise.
        directions = np.vstack([own * self._exact_scales, np.eye(own.shape[1])[self._features :]])
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        known = self._values @ directions.T
        fitted = known @ np.linalg.lstsq(known.T @ known, directions @ sums.T, rcond=1e-3)[0]
        rest = (covariance + covariance.T) / 2 - fitted.T @ fitted / self.rows
        return HostsPart(
            (np.sum(means, axis=0) + fitted) * self.unit, rest * self.unit**2, np.sum(shapes, axis=0)
        )
