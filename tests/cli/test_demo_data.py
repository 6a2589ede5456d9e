import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedsched.cli.trial import demo_data


def test_the_shipped_data_is_the_published_data():
    shipped, published = demo_data.patients(), load_breast_cancer()
    assert shipped.column_names[1:] == [name.replace(" ", "_") for name in published.feature_names]
    assert np.array_equal(np.column_stack(shipped.columns), np.c_[1 - published.target, published.data])


def test_the_guests_own_auc_is_that_of_scikit_learn():
    tables, features = demo_data.split(), list(demo_data.GUEST_FEATURES)
    ids = tables.host["demo/held_out"]["id"].to_pylist()
    train, held_out = (tables.guest[name].to_pandas() for name in ("demo/train", "demo/held_out"))
    held_out = held_out[held_out.id.isin(ids)]
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(
        train[features], train.malignant
    )
    expected = roc_auc_score(held_out.malignant, model.decision_function(held_out[features]))
    assert demo_data.guest_auc(tables, ids) == pytest.approx(expected)
    assert (len(held_out), round(expected, 3)) == (136, 0.828)
