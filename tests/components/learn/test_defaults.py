"""With default settings the learners are right on raw, rare and lopsided data, as scikit-learn judges it."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.preprocessing import scale

from fedsched import StepError, Terms
from fedsched.components.learn import metrics
from fedsched.components.learn.hetero_linr import hetero_linr
from fedsched.components.learn.hetero_lr import hetero_lr
from fedsched.components.learn.hetero_secure_boost import hetero_secure_boost
from fedsched.components.learn.homo_lr import homo_lr
from fedsched.components.learn.linear import estimates
from fedsched.components.learn.linear.model import Model
from fedsched.core.terms import UNRESTRICTED
from tests.components.vertical import fate_pair, labelled, models_of, split, together

RANDOM = np.random.default_rng(5)
X = RANDOM.normal(size=(1500, 4)) @ (np.eye(4) + 0.3)
SIGNAL = X @ [1, -1, 0.8, 0]
AMOUNTS = SIGNAL + RANDOM.normal(size=1500)
Y, RARE = ((RANDOM.random(1500) < expit(SIGNAL + shift)) * 1 for shift in (0, -5))
# An age, a mirrored income, a time stamp and a huge value.
RAW = X * [12, -3e4, 1, 1e160] + [45, 6e4, 1e9, 0]
BOTH_TERMS = pytest.mark.parametrize("terms", [UNRESTRICTED, Terms()], ids=["unrestricted", "plain"])
CLASSIFIERS = pytest.mark.parametrize(
    "learner", [hetero_lr, homo_lr, hetero_secure_boost], ids=["lr", "homo", "trees"]
)


def shared_out(learner, x, y, hosts=0):
    """Two sites for `homo_lr`. The others run at one party, without encryption, unless there are `hosts`."""
    if learner is homo_lr:
        [whole] = split(x, y, [x.shape[1]])
        return [whole[: len(x) // 2], whole[len(x) // 2 :]]
    return split(x, y, [2, x.shape[1] - 2] if hosts else [x.shape[1]])


def train(learner, x, y, terms=UNRESTRICTED, hosts=0, more=(), **parameters):
    parameters |= {} if learner is homo_lr else {"key_length": 1024}
    return together(
        learner, {"train_data": shared_out(learner, x, y, hosts)} | dict(more), parameters, terms=terms
    )


def predicted(learner, results, x, y=None):
    y = np.zeros(len(x)) if y is None else y
    rows = {"test_data": shared_out(learner, x, y, len(results) - 1)}
    outputs = together(learner, rows, {}, models_of(results))
    return pa.concat_tables(
        [each.outputs["data"] for each in outputs if each.outputs], promote_options="default"
    )


def scores(learner, results, x):
    return predicted(learner, results, x)["score"].to_numpy()


@CLASSIFIERS
def test_scores_of_a_rare_outcome_are_probabilities(learner):
    results = train(learner, X, RARE)
    found, best = scores(learner, results, X), LogisticRegression().fit(X, RARE).predict_proba(X)[:, 1]
    assert found.mean() == pytest.approx(RARE.mean(), rel=0.1)
    assert log_loss(RARE, found) < 1.05 * log_loss(RARE, best)
    assert not results[0].warnings


@pytest.mark.slow
@pytest.mark.parametrize(("learner", "within"), [(hetero_lr, 0.1), (homo_lr, 0.15)], ids=["lr", "homo"])
def test_scores_of_a_rare_outcome_are_probabilities_under_noise(learner, within):
    terms = Terms(min_rows=20)  # A site's 17 positives are too near the usual floor.
    found = scores(learner, train(learner, RAW, RARE, terms, hosts=1), RAW)
    assert found.mean() == pytest.approx(RARE.mean(), rel=within)
    assert roc_auc_score(RARE, found) > roc_auc_score(RARE, SIGNAL) - 0.04


@pytest.mark.parametrize(
    "learner", [hetero_lr, hetero_linr, homo_lr, hetero_secure_boost], ids=["lr", "linr", "homo", "trees"]
)
def test_units_offsets_mirrors_order_and_constant_columns_change_nothing(learner):
    y, awkward = AMOUNTS if learner is hetero_linr else Y, np.column_stack([RAW[:, ::-1], np.full(1500, 0.1)])
    hosts = learner in (hetero_lr, hetero_linr)
    plain, other = (
        scores(learner, train(learner, x[:101], y[:101], hosts=hosts), x[:300]) for x in (X, awkward)
    )
    fitted = slice(101 if learner is hetero_secure_boost else None)  # Splits that tie differ on new rows.
    assert other[fitted] == pytest.approx(plain[fitted], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("learner", [hetero_lr, homo_lr], ids=["lr", "homo"])
def test_raw_columns_train_under_noise(learner):
    found = scores(learner, train(learner, RAW[:600], Y[:600], Terms(), hosts=1), RAW)
    assert log_loss(Y, found) < 1.08 * log_loss(Y, expit(SIGNAL))


@BOTH_TERMS
@pytest.mark.parametrize(("unit", "offset"), [(1e-14, 0), (1e4, 1e12)])
def test_a_regression_takes_its_label_in_any_unit(terms, unit, offset):
    y = offset + unit * AMOUNTS[:300]
    results = train(hetero_linr, RAW[:300], y, terms, hosts=1)
    true = r2_score(y, scores(hetero_linr, results, RAW[:300]))
    assert true == pytest.approx(
        Ridge().fit(X[:300], y).score(X[:300], y), abs=0.003 if terms.exact else 0.06
    )
    assert metrics.measure(results[0].outputs["data"])["r2_score"] == pytest.approx(true, abs=0.12)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_weights_are_scikit_learns_on_standardized_columns(intercept):
    x = X[:200] + 0.5
    spreads = x.std(axis=0) if intercept else np.sqrt((x**2).mean(axis=0))
    for learner, y, reference in (
        (hetero_linr, AMOUNTS[:200], Ridge(alpha=2, fit_intercept=intercept)),
        (homo_lr, Y[:200], LogisticRegression(C=0.5, tol=1e-9, fit_intercept=intercept)),
    ):
        model = train(learner, x, y, alpha=0.01, tol=1e-10, fit_intercept=intercept)[0].model
        reference.fit(x / spreads, y)
        assert list(model["weights"].values()) == pytest.approx(reference.coef_.ravel() / spreads, abs=1e-3)
        assert model.get("intercept", 0) == pytest.approx(np.ravel(reference.intercept_)[0], abs=1e-3)


@pytest.mark.parametrize("learner", [hetero_lr, hetero_linr, homo_lr], ids=["lr", "linr", "homo"])
def test_a_warm_start_begins_at_the_given_model(learner):
    first = train(learner, RAW[:60], Y[:60], hosts=1)
    again = train(learner, RAW[:60], Y[:60], hosts=1, more={"model": models_of(first)}, learning_rate=1e-12)
    assert scores(learner, again, RAW[:60]) == pytest.approx(scores(learner, first, RAW[:60]), abs=1e-5)


@CLASSIFIERS
def test_each_of_several_classes_gets_its_share(learner):
    y = np.digitize(AMOUNTS, [-1, 2.5])
    output = predicted(learner, train(learner, X, y), X)
    assert [np.mean(output[f"score_{k}"]) for k in range(3)] == pytest.approx(np.bincount(y) / 1500, rel=0.15)


@pytest.mark.parametrize("objective", ["lse", "lae", "huber", "fair", "log_cosh"])
def test_trees_take_their_label_in_any_unit(objective):
    y = np.exp(AMOUNTS[:300] / 2)
    plain, *others = (
        scores(
            hetero_secure_boost,
            train(
                hetero_secure_boost, X[:300], (y + 50 * (unit > 1)) * unit, objective=objective, num_trees=15
            ),
            X[:300],
        )
        / unit
        - 50 * (unit > 1)
        for unit in (1, 0.001, 1e9)
    )
    assert r2_score(y, plain) > 0.3
    assert np.array(others) == pytest.approx(np.array([plain, plain]), abs=1e-6)


@pytest.mark.parametrize("quantiles", ["nearest", "upper"])
@pytest.mark.parametrize("sign", [1, -1])
def test_trees_split_on_a_lopsided_flag(quantiles, sign):
    flag = (np.arange(200) >= 6) * 1
    x = sign * flag[:, None]
    assert (
        roc_auc_score(
            flag, scores(hetero_secure_boost, train(hetero_secure_boost, x, flag, quantiles=quantiles), x)
        )
        == 1
    )


@BOTH_TERMS
@pytest.mark.parametrize("learner", [hetero_lr, hetero_linr, homo_lr], ids=["lr", "linr", "homo"])
def test_a_model_worse_than_a_constant_fails_the_step(learner, terms):
    with pytest.raises(StepError, match="worse than a constant"):
        train(
            learner,
            X[:600] * 10 + 45,
            Y[:600],
            terms,
            standardize=False,
            optimizer="sgd",
            learning_rate=1,
            max_iter=3,
        )


def test_an_overshoot_that_early_stopping_keeps_is_warned_of():
    x, y = (
        X[:200, :1] * 3,
        Y[:200],
    )  # With one column, every iteration has the same AUC, so the first is kept.
    given = {"standardize": False, "optimizer": "rmsprop", "learning_rate": 0.15}
    more = {"validate_data": split(x, y, [1])}
    [result] = train(hetero_lr, x, y, more=more, validation={"patience": 10}, **given)
    assert result.summary["best_iteration"] == 0
    assert "worse than a constant" in result.warnings[0]


def test_trees_worse_than_a_constant_fail_the_step():
    with pytest.raises(StepError, match="worse than a constant"):
        train(hetero_secure_boost, X[:99], AMOUNTS[:99], objective="lse", learning_rate=3)


@BOTH_TERMS
@pytest.mark.parametrize("learner", [hetero_lr, homo_lr], ids=["lr", "homo"])
def test_columns_that_say_nothing_do_not_fail_the_step(learner, terms):
    found = scores(learner, train(learner, X[:240], Y[240:480], terms, hosts=1), X)
    assert log_loss(Y, found) < 0.85


@pytest.mark.parametrize("learner", [hetero_lr, hetero_linr, homo_lr], ids=["lr", "linr", "homo"])
def test_a_training_that_stops_short_says_so(learner):
    assert train(learner, X, Y, max_iter=1)[0].warnings == [
        "Training did not converge in 1 iterations. Raise `max_iter`."
    ]
    [warning, _] = train(learner, scale(X), Y, max_iter=1, init_method="ones", learning_rate=1e-3)[0].warnings
    assert "worse than a constant" in warning


def test_sites_that_write_their_labels_differently_are_refused():
    guest, host = shared_out(homo_lr, X[:300], np.where(np.arange(300) < 150, Y[:300], 2 * Y[:300] - 1))
    with pytest.raises(StepError, match=r"labels differ: \[0, 1\] and \[-1, 1\]"):
        together(homo_lr, {"train_data": [guest, host]}, {})
    with pytest.raises(StepError, match=r"not among the model's classes, \[0, 1\]"):
        together(homo_lr, {"train_data": [guest, host]}, {}, terms=Terms())


@CLASSIFIERS
def test_held_out_labels_are_checked_against_the_classes(learner):
    def with_rows(name, labels, terms=UNRESTRICTED, rename="y"):
        held = [
            labelled(table.rename_columns({"y": rename})) for table in shared_out(learner, X[:240], labels)
        ]
        return train(learner, X[:240], Y[:240], terms, more={name: held})[0]

    for terms in (UNRESTRICTED, Terms()):
        column = "'y'" if terms.rows else ".*"  # Partners may be told only that it is in the log.
        for name in ("validate_data", "test_data"):
            with pytest.raises(StepError, match=f"'{name}' has no label column {column}"):
                with_rows(name, Y[:240], terms, rename="Y")
            with pytest.raises(StepError, match=f"{column} of '{name}' has a value that the model was not"):
                with_rows(name, Y[:240] + 1, terms)
    for written in (Y[:240] == 1, Y[:240].astype(str), Y[:240] * 1.0):
        own = with_rows("validate_data", written).outputs["data"]["label"].to_pylist()
        assert own == 2 * list(Y[: len(own) // 2])
    assert "placeholder" in with_rows("test_data", ["?"] * 240).warnings[0]


@CLASSIFIERS
@pytest.mark.parametrize("placeholder", [[-1] * 4, ["?"] * 4, [None] * 4, [0, 9, 9, None]])
def test_a_prediction_ignores_placeholders(learner, placeholder):
    results = train(learner, X[:60], Y[:60])
    assert list(predicted(learner, results, X[:4], placeholder)["score"].to_numpy()) == list(
        scores(learner, results, X[:4])
    )


@CLASSIFIERS
def test_every_fold_has_all_the_classes(learner):
    y = np.where(np.arange(90) % 45 == 0, 2, Y[:90])
    output = train(learner, X[:90], y, cv={"folds": 3, "shuffle": False})[0].outputs["data"]
    assert output["score_2"].null_count == 0
    assert set(output["fold"].to_pylist()) == {0, 1, 2}


def test_a_model_of_the_last_release_scores_as_it_did():
    model = {"learner": "hetero_lr", "format": 1, "scores": 1, "iterations": 5, "classes": [0, 1]}
    model |= {"weights": {"x0": 2.0}, "intercept": -1.0}
    [result] = together(hetero_lr, {"test_data": split(X[:9, :1], Y[:9], [1])}, {}, [model])
    assert result.outputs["data"]["score"].to_numpy() == pytest.approx(expit(2 * X[:9, 0] - 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "within"), [("rare", 0.02), ("flags", 0.02), ("skewed", 0.07), ("default_credit", 0.03)]
)
def test_estimated_metrics_are_near_the_true_ones(kind, within, request):
    if kind == "default_credit":
        tables = [table.sort_by("id")[:2000] for table in fate_pair(request.getfixturevalue("shared"), kind)]
    else:
        tables = split(
            *{"rare": (X, RARE), "flags": (1.0 * (X > 1), Y), "skewed": (np.exp(X), Y)}[kind], [1, 3]
        )
    results = together(hetero_lr, {"train_data": tables}, {"key_length": 1024}, terms=Terms())
    by_id = together(hetero_lr, {"test_data": tables}, {}, models_of(results))
    estimated, true = (metrics.measure(each[0].outputs["data"]) for each in (results, by_id))
    assert estimated["auc"] == pytest.approx(true["auc"], abs=within)
    assert set(true) - set(estimated) == {"precision"}


@pytest.mark.parametrize("form", [np.asarray, np.exp], ids=["normal", "log-normal"])
def test_the_estimated_auc_has_no_bias_if_the_labels_follow_the_model(form):
    errors = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        own, hosts = form(random.normal(size=(2, 1500)) / 2) * [[2], [4]]
        y = (own + hosts + random.logistic(size=1500) / 2 > np.median(own + hosts)) * 1
        known = np.column_stack([own, y, np.ones(1500)])
        expected = known @ np.linalg.lstsq(known, hosts)[0]
        part = estimates.HostsPart(expected[:, None], np.array([[(hosts - expected).var()]]), hosts)
        rows, margins = estimates.simulated_margins(
            Model(["x0"], np.ones((1, 1)), [0, 1]), split(own[:, None], y, [1])[0], part
        )
        errors.append(roc_auc_score(rows["label"], margins[:, 0]) - roc_auc_score(y, own + hosts))
    assert abs(np.mean(errors)) < 0.003
