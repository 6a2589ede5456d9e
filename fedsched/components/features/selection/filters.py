"""The filters that a selection is made of."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from fedsched import StepError
from fedsched.components.features.binning.cuts import Floats
from fedsched.components.features.positions import Column

# These compare features between parties. Any other metric is a statistic of a party's own.
FEDERATED_METRICS = ("iv", "feature_importance")


class Filter(BaseModel):
    """One rule for selecting features: `drop`, `keep`, `max_share`, or a `metric` with `threshold`, `top_k` or `top_share`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    drop: list[Column] | None = None
    keep: list[Column] | None = None
    max_share: Annotated[float, Field(gt=0, le=1)] | None = None

    metric: str | None = None
    threshold: FiniteFloat | None = None
    top_k: Annotated[int, Field(ge=1)] | None = None
    top_share: Annotated[float, Field(ge=0, le=1)] | None = None
    take_high: bool = True
    host_thresholds: list[FiniteFloat] | None = None
    local_only: bool = False
    merge_classes: Literal["average", "min", "max"] = "average"

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = (self.drop, self.keep, self.max_share, self.metric)
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("a filter needs exactly one of drop, keep, max_share and metric")
        rules = sum(rule is not None for rule in (self.threshold, self.top_k, self.top_share))
        if rules != (self.metric is not None):
            raise ValueError(
                "a metric, and nothing else, needs exactly one of threshold, top_k and top_share"
            )
        if self.host_thresholds is not None and not (self.federated and self.threshold is not None):
            raise ValueError("host_thresholds is for a threshold on iv or feature_importance at all parties")
        return self

    @property
    def federated(self) -> bool:
        return self.metric in FEDERATED_METRICS and not self.local_only

    @property
    def name(self) -> str:
        return self.metric or ("manual" if self.max_share is None else "max_share")

    def passes(self, by_party: list[Floats], last: list[bool]) -> list[NDArray[np.bool_]]:
        """Which of each party's values pass. The guest's come first, and NaN ranks last.

        A party whose candidates are its `last` features keeps the best of them in any case.
        """
        sign = 1 if self.take_high else -1
        ranked = [np.where(np.isnan(values), -np.inf, sign * values) for values in by_party]
        if self.threshold is not None:
            at_hosts = self.host_thresholds or [self.threshold] * (len(by_party) - 1)
            if len(at_hosts) != len(by_party) - 1:
                raise StepError(
                    f"host_thresholds needs one number for each of the {len(by_party) - 1} hosts."
                )
            limits = [self.threshold, *at_hosts]
            passed = [values >= sign * limit for values, limit in zip(ranked, limits, strict=True)]
        else:
            pooled = np.concatenate(ranked)
            count = self.top_k or math.ceil(round((self.top_share or 0) * len(pooled), 9))
            chosen = np.isin(np.arange(len(pooled)), np.argsort(-pooled, kind="stable")[:count])
            passed = np.split(chosen, np.cumsum([len(values) for values in ranked[:-1]], dtype=int))
        for values, mask, needed in zip(ranked, passed, last, strict=True):
            if needed and len(values) and not mask.any():
                mask[values.argmax()] = True
        return passed
