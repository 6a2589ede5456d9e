"""A task's metrics, summary, model and parameters, in the shapes that FATE's users read them in.

Any component's facts come through under their own names. FATE's names are added where they are known.
"""

import base64
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from fedsched.core.spec.spec import NEED_RUN, JobSpec
from fedsched.fate.conf import Conf
from fedsched.fate.deployment import module_name
from fedsched.fate.modules import MODULES, SUPPORTED
from fedsched.fate.rules import Carried, Combined, Given
from fedsched.operation.data.results import MetricView

Record = dict[str, Any]

_ROW_TYPES = ("train", "validate", "test", "predict")
_TYPED = re.compile(rf"({'|'.join(_ROW_TYPES)})_(.+)")


def metrics(spec: JobSpec, step: str, found: Iterable[MetricView], summary: Record) -> Record:
    """By namespace and name. A curve has a name of its own, and a step's single figures share one."""
    shaped: Record = {}

    def points(namespace: str, name: str, kind: str, **meta: Any) -> list[Any]:
        empty = {"data": [], "meta": {"name": name, "metric_type": kind, **meta}}
        data: list[Any] = shaped.setdefault(namespace, {}).setdefault(name, empty)["data"]
        return data

    uses = spec.steps[step].uses
    if uses == MODULES["Evaluation"]:
        for group, values in summary.get("metrics", {}).items():
            source, row_type = _scored_by(spec, step, group)
            points(row_type, source, "EVALUATION_SUMMARY").extend(map(list, values.items()))
            if roc := summary.get("roc", {}).get(group):
                curve = points(
                    row_type, f"{source}_roc", "ROC_EVALUATION", curve_name=source, unit_name="fpr"
                )
                curve.extend(map(list, zip(roc["fpr"], roc["tpr"], strict=True)))
        return shaped
    if uses == MODULES["Intersection"] and (counts := _intersected(summary)):
        points("train", "intersection", "INTERSECTION").extend(
            [["intersect_count", counts["intersect_num"]], ["intersect_rate", counts["intersect_rate"]]]
        )
    for metric in found:
        namespace, name = (
            match.groups() if (match := _TYPED.fullmatch(metric.name)) else ("train", metric.name)
        )
        if metric.iteration is None:
            points(namespace, step, "SUMMARY").append([name, metric.value])
        else:
            kind = "LOSS" if name.endswith("loss") else name.upper()
            points(namespace, name, kind, curve_name=name, unit_name="iters").append(
                [metric.iteration, metric.value]
            )
    return shaped


def _scored_by(spec: JobSpec, step: str, group: str) -> tuple[str, str]:
    """The step and the type of rows that one of evaluation's groups stands for."""
    sources = [reference.partition(".")[0] for reference in spec.steps[step].inputs.get("data", [])] or [step]
    for source in sorted(sources, key=len, reverse=True):
        if group.startswith(f"{source}_"):
            return source, group.removeprefix(f"{source}_")
    return next((s for s in sources if f"{group}_data" in spec.steps[s].inputs), sources[0]), group


def _intersected(summary: Record) -> Record:
    if "intersection_rows" not in summary:
        return {}
    count = summary["intersection_rows"]
    return {"intersect_num": count, "intersect_rate": count / max(summary["rows"], 1)}


def _is_linear(facts: Record) -> bool:
    return isinstance(facts.get("weights"), dict)


def _one_vs_rest(facts: Record) -> bool:
    return any(isinstance(weight, list) for weight in facts["weights"].values())


def summary(spec: JobSpec, step: str, facts: Record) -> Record:
    uses = spec.steps[step].uses
    if uses == MODULES["Evaluation"]:
        shaped: Record = {}
        for group, values in facts.get("metrics", {}).items():
            source, row_type = _scored_by(spec, step, group)
            shaped.setdefault(source, {})[row_type] = values
        return shaped
    if uses == MODULES["Intersection"]:
        return facts | _intersected(facts)
    if uses in MODULES.values() and _is_linear(facts):
        return facts | {
            "coef": facts["weights"],
            "intercept": facts.get("intercept", 0.0),
            "is_converged": facts.get("converged", False),
            "best_iteration": facts.get("best_iteration", -1),
            "one_vs_rest": _one_vs_rest(facts),
        }
    return facts


def model(uses: str, saved: Any, facts: Record, found: Iterable[MetricView]) -> Record:
    shaped = _plain(saved) if isinstance(saved, Mapping) else {"model": _plain(saved)}
    if uses in MODULES.values() and _is_linear(shaped):
        shaped |= {
            "weight": shaped["weights"],
            "header": list(shaped["weights"]),
            "intercept": shaped.get("intercept", 0.0),
            "iters": facts.get("iterations"),
            "isConverged": facts.get("converged", False),
            "bestIteration": facts.get("best_iteration", -1),
            "needOneVsRest": _one_vs_rest(shaped),
            "lossHistory": [metric.value for metric in found if metric.name == "loss"],
        }
    return dict(shaped)


def _plain(value: Any) -> Any:
    """What a model may hold, as JSON."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    for method in ("tolist", "to_pydict"):  # NumPy's and Arrow's.
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    return value if value is None or isinstance(value, str | int | float) else str(value)


def camel_cased(parameters: Record) -> Record:
    return {re.sub(r"_(.)", lambda match: match[1].upper(), key): value for key, value in parameters.items()}


def parameters(uses: str, native: Record, conf: Conf | None, step: str, seat: tuple[str, str]) -> Record:
    """Under FATE's names, with its defaults. Those that only the conf could tell are left out without one."""
    if (module := SUPPORTED.get(module_name(uses))) is None:
        return native
    layers = [layer for layer in conf.steps.get(step, []) if layer.covers(seat)] if conf else []
    given = Given(module, layers, conf) if conf else None
    shaped: Record = {NEED_RUN: native.get(NEED_RUN, True)}
    for key, rule in module.rules.items():
        if isinstance(rule, Carried) and rule.native in native:
            value = native[rule.native]
        elif given is not None:
            value = given[key]
        elif isinstance(rule, Carried | Combined):
            continue
        else:
            value = rule.default
        *groups, name = key.split(".")
        group = shaped
        for each in groups:
            group = group.setdefault(each, {})
        group[name] = value
    return shaped
