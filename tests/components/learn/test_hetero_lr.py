import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

from fedsched import StepError
from fedsched.components.learn.linear.optimizers import Optimizer
from tests.components.learn.linear_data import (
    GUEST,
    ROWS,
    X,
    Y,
    learn,
    models_of,
    split,
    weights_of,
)


def pooled(iterations, batches=(slice(None),)):
    """The default method in plain arithmetic: the weights, then the loss at each iteration."""
    columns, signs = np.column_stack([X, np.ones(ROWS)]), 2 * Y - 1
    weights, squares, alphas, losses = np.zeros(8), 0, np.array([0.01] * 7 + [0]), []
    for iteration in range(iterations):
        z = columns @ weights
        losses.append(np.mean(np.log(2) - signs * z / 2 + z**2 / 8) + alphas @ weights**2 / 2)
        for rows in batches:
            x, s = columns[rows], signs[rows]
            gradient = x.T @ (0.25 * x @ weights - 0.5 * s) / len(s) + alphas * weights
            squares = 0.99 * squares + 0.01 * gradient**2
            weights = weights - 0.15 / np.sqrt(1 + iteration) * gradient / np.sqrt(squares + 1e-6)
    return weights, losses


def test_several_cores_give_the_very_same_model():
    assert weights_of(learn(split(), cores=2)) == weights_of(learn(split()))


@pytest.mark.heavy
def test_fates_published_result_is_reproduced(shared):
    guest, host = (
        pa.csv.read_csv(shared / f"fate/data/breast_hetero_{role}.csv") for role in ("guest", "host")
    )
    guest = guest.replace_schema_metadata({"fedsched.label": "y"})
    result = learn([guest.sort_by("id"), host.sort_by("id")], arbiter="1", max_iter=5, key_length=2048)[GUEST]
    fate = json.loads((shared / "fate/results.json").read_text())["jobs/hetero_lr"]
    output = result.outputs["data"]
    assert roc_auc_score(output["label"], output["score"]) == pytest.approx(0.975186, abs=1e-6)
    # FATE looks for the KS at only 100 thresholds, and so finds a little less than the true maximum.
    labels, scores = output["label"].to_numpy(), output["score"].to_numpy()
    thresholds = np.sort(scores)[::-1][[int(len(scores) * cut / 100) for cut in range(100)]]
    gaps = [np.mean(scores[labels == 1] > t) - np.mean(scores[labels == 0] > t) for t in thresholds]
    assert max(gaps) == pytest.approx(fate["train"]["ks"], abs=1e-9)
    assert result.model["weights"] == pytest.approx(fate["guest_weights"], abs=1e-5)
    assert result.summary["intercept"] == pytest.approx(fate["intercept"], abs=1e-5)


@pytest.mark.parametrize(("hosts", "arbiter"), [(0, None), (1, None), (1, "9"), (2, "1")])
def test_training_equals_plain_arithmetic_on_pooled_data(hosts, arbiter):
    results = learn(split(hosts), arbiter=arbiter, at={"1": {"key_length": 1280}})
    weights, losses = pooled(4)
    assert weights_of(results) == pytest.approx(weights, abs=1e-6)
    metrics = results[GUEST].metrics
    assert [(metric.name, metric.iteration) for metric in metrics] == [("loss", i) for i in range(4)]
    assert [metric.value for metric in metrics] == pytest.approx(losses, abs=1e-6)
    scores = 1 / (1 + np.exp(-(X @ weights[:7] + weights[7])))
    assert results[GUEST].outputs["data"]["score"].to_numpy() == pytest.approx(scores, abs=1e-6)
    assert not any(result.outputs for seat, result in results.items() if seat != GUEST)


def test_mini_batches_equal_plain_arithmetic():
    seen = {}
    results = learn(split(), batch_size=25, on_message=lambda _, __, name, value: seen.update({name: value}))
    assert weights_of(results) == pytest.approx(pooled(4, np.split(seen["row_order"], 3))[0], abs=1e-6)


@pytest.mark.parametrize("method", ["sgd", "adam", "nesterov_momentum_sgd"])
def test_optimizers_step_as_scikit_learns_do(method):
    ours, theirs = np.ones(7), [np.ones(7)]
    optimizer = Optimizer(method, 0.1, 0, False, None, np.zeros(7))
    momentum = 0 if method == "sgd" else 0.9
    other = AdamOptimizer(theirs, 0.1) if method == "adam" else SGDOptimizer(theirs, 0.1, momentum=momentum)
    for iteration, gradient in enumerate(X[:9]):
        ours = optimizer.step(ours, gradient, iteration)
        other.update_params(theirs, [gradient])
    assert ours == pytest.approx(theirs[0], abs=1e-4)


def test_a_strong_l1_penalty_zeroes_every_weight_but_the_intercept():
    *weights, intercept = weights_of(learn(split(), penalty="L1", alpha=20, optimizer="adagrad"))
    assert weights == [0] * 7
    assert intercept != 0


@pytest.mark.parametrize("arbiter", [None, "9"])
def test_all_parties_stop_when_the_loss_settles(arbiter):
    expected = 2 + int(np.argmax(np.abs(np.diff(pooled(30)[1])) < 0.02))
    results = learn(split(), arbiter=arbiter, max_iter=30, tol=0.02)
    for seat in (GUEST, ("host", "1")):
        assert (results[seat].summary["iterations"], results[seat].summary["converged"]) == (expected, True)


def test_a_saved_model_gives_the_training_scores_whatever_the_column_order():
    tables = split(2, np.where(Y, "yes", "no"))
    trained = learn(tables, more={"test_data": [table.slice(0, 5) for table in tables]})
    output = trained[GUEST].outputs["data"].to_pydict()
    assert output["type"] == ["train"] * ROWS + ["test"] * 5
    assert output["prediction"] == ["yes" if score > 0.5 else "no" for score in output["score"]]

    new = [table.select(["id", *sorted(set(table.column_names) - {"id", "y"})[::-1]]) for table in tables]
    predicted = learn(new, models=models_of(trained), arbiter="9")
    tested = learn(more={"test_data": new, "model": models_of(trained)}, arbiter="9")
    for results, row_type in ((predicted, "predict"), (tested, "test")):
        found = results[GUEST].outputs["data"].to_pydict()
        assert list(found) == ["id", "score", "prediction", "type"]
        assert (found["score"], found["type"]) == (output["score"][:ROWS], [row_type] * ROWS)


def test_a_model_with_train_data_goes_on_training():
    plain = {"optimizer": "sgd", "decay": 0}
    first = learn(split(), max_iter=2, **plain)
    second = learn(split(), more={"model": models_of(first)}, max_iter=2, **plain)
    assert weights_of(second) == pytest.approx(weights_of(learn(split(), **plain)))


def test_only_masked_sums_reach_a_keys_owner_and_the_arbiter_sees_only_totals():
    seen = []
    learn(split(2), arbiter="1", max_iter=2, on_message=lambda *message: seen.append(message))
    keys = {sender: value["n"] for sender, _, name, value in seen if name == "public_key"}
    assert len(set(keys.values())) == 3
    owners, delivered = {}, 0
    for sender, receiver, name, value in seen:
        assert "guest" in (sender.role, receiver.role)
        if receiver.role == "arbiter":
            assert value is None or set(value) == {"loss", "previous_loss", "weight_change"}
        elif name.endswith("encrypted_rows"):
            for offer in filter(None, value if isinstance(value, list) else [value]):
                # The first to send a ciphertext made it.
                assert all(owners.setdefault(c, sender) != receiver for row in offer["rows"] for c in row)
                delivered += 1
        elif name == "decrypted_sums" and sender.role == "guest":
            # Unmasked, a few sums would leave the top of the plaintext empty, or full if negative.
            assert all(2**980 < plaintext < keys[sender] - 2**980 for plaintext in value[0])
    assert (len(owners), delivered) == (2 * ROWS, 4)


GUEST_TABLE, HOST_TABLE = split()


@pytest.mark.parametrize(
    ("tables", "parameters", "reason"),
    [
        ([GUEST_TABLE, HOST_TABLE.sort_by("x2")], {}, "Add an intersection step"),
        ([GUEST_TABLE, HOST_TABLE.slice(1)], {}, "Add an intersection step"),
        ([GUEST_TABLE.slice(0, 0), HOST_TABLE.slice(0, 0)], {}, "no rows to train on"),
        ([GUEST_TABLE.drop_columns("y"), HOST_TABLE], {}, "has no label"),
        (split(labels=np.zeros(ROWS)), {}, "only one value"),
        (split(), {"validation": {"patience": 2}}, "needs the input 'validate_data'"),
        (split(), {"cv": {"folds": 61}}, "too few rows for 61 folds"),
        (split(labels=[None, *Y[1:]]), {}, "'y' has missing values"),
        ([GUEST_TABLE, HOST_TABLE.append_column("z", pa.nulls(ROWS, pa.float64()))], {}, "missing_fill"),
        (split(), {"batch_size": 5}, "Raise `batch_size`"),
        (split(), {"batch_size": 0}, "batch_size must be"),
        (split(), {"optimizer": "sgd", "learning_rate": 1e12}, "diverged"),
    ],
)
def test_mistakes_are_explained(tables, parameters, reason):
    with pytest.raises(StepError, match=reason):
        learn(tables, **parameters)


@pytest.mark.parametrize(("method", "draw"), [("random_uniform", "rand"), ("random_normal", "randn")])
def test_a_seed_gives_fates_first_weights(method, draw):
    guest, host = models_of(learn(split(), init_method=method, seed=42, max_iter=1, learning_rate=1e-12))
    expected = getattr(np.random.RandomState(42), draw)(5)
    assert [*guest["weights"].values(), guest["intercept"]] == pytest.approx(expected[:3])
    assert list(host["weights"].values()) == pytest.approx(expected)
