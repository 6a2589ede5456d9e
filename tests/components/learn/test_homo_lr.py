import copy

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from fedsched import Context, StepError
from fedsched.components.learn.homo_lr import homo_lr
from fedsched.components.learn.linear import descent
from tests.components.learn.linear_data import GUEST, KINDS, POOLED, ROWS, X, Y, learn, models_of, series

PARTS = np.split(np.arange(ROWS), [12, 40])
NAMES = [f"x{column}" for column in range(7)]


def by_rows(labels=Y, parts=PARTS):
    """The last party's columns are in another order."""
    whole = pa.table({"id": list(map(str, range(ROWS))), **dict(zip(NAMES, X.T, strict=True)), "y": labels})
    *first, last = (whole.replace_schema_metadata({"fedsched.label": "y"}).take(part) for part in parts)
    return [*first, last.select(["id", "y", *NAMES[::-1]])]


def train(tables=None, **parameters):
    return learn(tables, learner=homo_lr, **parameters)


def weights_of(results):
    first, *others = models_of(results)
    assert all(model == first for model in others)
    return np.array([*(first["weights"][name] for name in NAMES), first["intercept"]])


def step(weights, rows, labels, iteration):
    x = POOLED[rows]
    gradient = x.T @ (1 / (1 + np.exp(-x @ weights)) - labels[rows]) / len(x) + 0.01 * np.append(
        weights[:7], 0
    )
    return weights - 0.15 / np.sqrt(1 + iteration) * gradient


def pooled(labels, iterations=4):
    weights = np.zeros(8)
    for iteration in range(iterations):
        weights = step(weights, slice(None), labels, iteration)
    return weights


@pytest.mark.parametrize("arbiter", [None, "1"])
def test_training_equals_plain_arithmetic_on_pooled_data(arbiter):
    results = train(by_rows(), arbiter=arbiter)
    assert weights_of(results) == pytest.approx(pooled(Y), abs=1e-12)
    before = pooled(Y, 3)
    loss = log_loss(Y, 1 / (1 + np.exp(-POOLED @ before))) + 0.005 * before[:7] @ before[:7]
    assert series(results[GUEST], "loss")[3] == pytest.approx(loss)


def test_training_converges_to_scikit_learns_model():
    results = train(
        by_rows(), optimizer="nesterov_momentum_sgd", learning_rate=1, decay=0, max_iter=99, tol=1e-9
    )
    reference = LogisticRegression(C=1 / (0.01 * ROWS), tol=1e-9).fit(X, Y)
    assert weights_of(results) == pytest.approx([*reference.coef_[0], *reference.intercept_], abs=5e-3)


def test_local_iterations_and_batches_are_averaged_by_rows():
    results = train(by_rows(), aggregate_iters=2, max_iter=3, batch_size=15, seed=5)
    weights = np.zeros(8)
    for iterations in ([0, 1], [2]):
        local = [weights] * 3
        for member, part in enumerate(PARTS):
            for iteration in iterations:
                order = np.random.default_rng([5, member, iteration]).permutation(part)
                for batch in np.array_split(order, -(-len(part) // 15)):
                    local[member] = step(local[member], batch, Y, iteration)
        weights = np.average(local, axis=0, weights=list(map(len, PARTS)))
    assert weights_of(results) == pytest.approx(weights, abs=1e-12)
    assert list(series(results[GUEST], "loss")) == [1, 2]


def test_one_vs_rest_works_although_each_party_has_one_class():
    kinds = ("ant", "bee", "cod")
    results = train(by_rows(KINDS, [np.flatnonzero(kind == KINDS) for kind in kinds]))
    assert (
        pytest.approx(np.array([pooled(kind == KINDS) for kind in kinds]), abs=1e-12) == weights_of(results).T
    )


def test_each_party_scores_its_own_rows_and_a_prediction_sends_nothing():
    trained, seen = train(by_rows()), []
    unlabelled = [table.drop_columns("y") for table in by_rows()]
    predicted = train(unlabelled, models=models_of(trained), on_message=lambda *message: seen.append(message))
    for results in (trained, predicted):
        scores = np.concatenate([result.outputs["data"]["score"] for result in results.values()])
        assert scores == pytest.approx(1 / (1 + np.exp(-POOLED @ pooled(Y))))
    assert seen == []


def test_a_warm_start_goes_on_from_the_model():
    first = train(by_rows(), decay=0, max_iter=2)
    second = train(by_rows(), decay=0, max_iter=2, more={"model": models_of(first)})
    assert weights_of(second) == pytest.approx(weights_of(train(by_rows(), decay=0)))


def test_the_guests_validation_rows_stop_everyone():
    more = {"validate_data": [by_rows(1 - Y)[0], *by_rows()[1:]]}
    results = train(by_rows(), more=more, max_iter=30, validation={"patience": 2, "metrics": ["accuracy"]})
    [(best, iterations)] = {(r.summary["best_iteration"], r.summary["iterations"]) for r in results.values()}
    assert iterations == best + 3 < 30
    assert weights_of(results) == pytest.approx(pooled(Y, best + 1))


def test_each_party_cross_validates_on_its_own_rows():
    results = train(by_rows(), cv={"folds": 2, "shuffle": False})
    rows, weights = np.concatenate([np.array_split(part, 2)[1] for part in PARTS]), np.zeros(8)
    for iteration in range(4):
        weights = step(weights, rows, Y, iteration)
    output = results["host", "2"].outputs["data"].to_pandas().query("fold == 0 and type == 'validate'")
    assert list(output["score"]) == pytest.approx(1 / (1 + np.exp(-POOLED[40:50] @ weights)))


@pytest.mark.parametrize(
    ("tables", "parameters", "reason"),
    [
        ([by_rows()[0], by_rows()[1].drop_columns("x3")], {}, "no column 'x3'"),
        ([by_rows()[0], by_rows()[1].drop_columns("y")], {}, "has no label"),
        ([by_rows()[0], by_rows()[1].slice(0, 0)], {}, "host has no rows"),
        ([by_rows()[0], by_rows()[1].slice(0, 1)], {}, "under 5 rows"),
        (by_rows(), {"at": {"host": {"batch_size": 1}}}, "batch_size must be at least 10"),
        ([by_rows()[0], by_rows(KINDS)[1]], {}, "one `label_type`"),
        (by_rows(np.ones(ROWS)), {}, "only one value"),
        (by_rows(), {"learning_rate": 1e30}, "diverged"),
    ],
)
def test_mistakes_are_explained(tables, parameters, reason):
    with pytest.raises(StepError, match=reason):
        train(tables, **parameters)


def test_training_goes_on_from_its_checkpoint_without_a_host_that_was_lost(monkeypatch):
    saved, tables = {}, by_rows()
    tables[2] = tables[2].set_column(2, "x6", pa.array(X[PARTS[2], 6] * 9 + 5))  # It moves the pooled scale.
    solver = {"standardize": True, "optimizer": None, "learning_rate": None, "alpha": 0.1, "tol": 0}
    monkeypatch.setattr(descent, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(
        Context, "checkpoint", lambda ctx, *given: saved.update({ctx.party_id: copy.deepcopy(given)})
    )
    expected = weights_of(train(tables[:2], max_iter=60, **solver))
    before = weights_of(train(tables, max_iter=5, **solver))
    monkeypatch.setattr(descent, "CHECKPOINT_INTERVAL_S", np.inf)
    monkeypatch.setattr(Context, "resume", lambda ctx: saved[ctx.party_id])
    assert weights_of(train(tables[:2], max_iter=5, **solver)) == pytest.approx(before)
    assert weights_of(train(tables[:2], max_iter=60, **solver)) == pytest.approx(expected, abs=1e-5)
