"""Reads the metrics that filters compare from the models of earlier steps."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fedsched import StepError, TaskTerms
from fedsched.components.features.binning import evidence, noise
from fedsched.components.features.binning.cuts import Floats
from fedsched.components.features.binning.noise import Noise
from fedsched.components.features.selection.filters import Filter

_MAKERS = (("iv", "hetero_feature_binning"), ("feature_importance", "hetero_secure_boost"))


class Measures:
    """Looks up a filter's metric for each feature, in the models wired to `isometric_model`.

    A partner sees how many columns pass, and can bisect a threshold over many jobs. So a metric is either noisy,
    with the same noise whatever the filter, or needs this party's consent as if it were sent.
    """

    def __init__(self, models: Iterable[Any], terms: TaskTerms, rows: int) -> None:
        self._terms, self._rows = terms, rows
        self._models = [model for model in models if isinstance(model, dict)]

    def own(self, rule: Filter, names: list[str]) -> Floats:
        if rule.metric == "iv":
            return self._ivs(rule, self._terms, self._model("iv").get("columns", {}), names, sums=1)
        if rule.metric == "feature_importance":
            self._terms.require("rows", "how much trees rely on each column, from a filter on that")
            return _look_up(rule, self._model(rule.metric)[rule.metric], names)
        self._terms.require("exact", f"each column's {rule.metric}, by trying thresholds in a filter on it")
        if rule.metric in ("min", "max", "median") or str(rule.metric).endswith("%"):
            self._terms.require("rows", f"one row's value, by trying thresholds in a filter on {rule.metric}")
        found = {
            name: values[rule.metric]
            for model in self._models
            for name, values in model.get("statistics", {}).items()
            if rule.metric in values
        }
        return _look_up(rule, found, names)

    def offer(self, rule: Filter, names: list[str], aliases: Mapping[str, str]) -> dict[str, float | None]:
        """What a host tells the guest of its candidates: their aliases, with values unless the guest has them."""
        if rule.metric != "iv":
            return dict(zip(map(aliases.__getitem__, names), self.own(rule, names).tolist(), strict=True))
        in_binning = self._model("iv").get("aliases", {})
        _require(rule, in_binning, names)
        return dict.fromkeys(in_binning[name] for name in names)

    def offered(self, rule: Filter, host: str, offer: dict[str, float | None]) -> Floats:
        if rule.metric != "iv":
            return np.array(list(offer.values()), float)
        columns = self._model("iv").get("hosts", {}).get(host, {})
        return self._ivs(rule, self._terms.toward(("host", host)), columns, list(offer), sums=len(columns))

    def _ivs(
        self, rule: Filter, terms: TaskTerms, columns: Mapping[str, Any], names: list[str], sums: int
    ) -> Floats:
        """The guest's counts are about its labels, so it adds noise of its own: a host knows what it added."""
        model, ivs = self._model("iv"), {name: column["iv"] for name, column in columns.items()}
        rows = model.get("rows", self._rows)
        terms.require_rows(rows, "The table that was binned")
        if columns and not terms.exact:
            secret = Noise.charge(terms, "iv", columns, model.get("fingerprints"), sums=sums, rows=rows)
            for name, column in columns.items():
                counts = np.array(column["counts"])
                variances = np.full(len(counts), secret.deviation**2)
                likely = noise.estimate(counts + secret.draw(*counts.shape), variances)
                ivs[name] = evidence.describe(likely, model.get("adjustment", 0.5))["iv"]
        merge: Any = {"average": np.mean, "min": np.min, "max": np.max}[rule.merge_classes]
        return _look_up(rule, {name: merge(each) for name, each in ivs.items()}, names)

    def _model(self, metric: str) -> dict[str, Any]:
        maker = dict(_MAKERS)[metric]
        if len(found := [model for model in self._models if model.get("learner") == maker]) != 1:
            raise StepError(
                f"The filter on {metric} needs the model of one {maker} step, but has {len(found)}. "
                "Wire one to the input 'isometric_model'."
            )
        return found[0]


def _look_up(rule: Filter, values: Mapping[str, Any], names: list[str]) -> Floats:
    _require(rule, values, names)
    return np.array([values[name] for name in names], float)


def _require(rule: Filter, known: Mapping[str, Any], names: list[str]) -> None:
    if missing := [name for name in names if name not in known]:
        print(f"There is no {rule.metric} for {missing}.")  # Only in the log: partners see errors.
        maker = dict(_MAKERS).get(str(rule.metric), "data_statistics")
        raise StepError(
            f"The models in 'isometric_model' have no {rule.metric} for {len(missing)} of the columns; this "
            f"party's log names them. Have a {maker} step compute it, or leave them out of `columns`."
        )
