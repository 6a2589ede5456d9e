"""What crosses the wire in binning, selection and boosting."""

import pytest

from tests.components.audited_job import GUEST, HOST, THIRD, training
from tests.support.traffic import KEY_REPORTER, audit

COMPONENTS = """
from fedsched import component
from fedsched.components.features import hetero_feature_binning as binning
from fedsched.components.learn import hetero_secure_boost as boosting
from fedsched.components.features.binning.optimal import Optimal
from fedsched.components.learn.validation import Validation

@component("audited_binning", inputs=["data", "model"], outputs=["data"])
def audited_binning(ctx):
    report_keys()
    binning.hetero_feature_binning(
        ctx, method="optimal", bin_num=2, optimal=Optimal(init_bin_num=8), key_length=1024
    )

@component("audited_boosting", inputs=["train_data", "validate_data", "test_data", "model"], outputs=["data"])
def audited_boosting(ctx):
    report_keys()
    boosting.hetero_secure_boost(
        ctx, num_trees=2, max_depth=2, bin_num=4, importance="gain", validation=Validation(), key_length=1024
    )
"""


@pytest.mark.slow
def test_binning_selection_and_boosting_leak_nothing(net):
    net.install("audited_bins", KEY_REPORTER + COMPONENTS)
    train = {"uses": "audited_boosting", "inputs": {"validate_data": "align.data"}}
    job = training({"guest": [GUEST], "host": [HOST, THIRD]}, train)
    job["steps"] |= {
        "bins": {"uses": "audited_binning", "inputs": {"data": "align.data"}},
        "select": {
            "uses": "hetero_feature_selection",
            "inputs": {"data": "align.data", "isometric_model": ["bins.model", "train.model"]},
            "with": {"filters": [{"metric": "iv", "top_k": 7}, {"metric": "feature_importance", "top_k": 4}]},
        },
    }
    result = audit(net, job)
    recording = result.recording
    assert recording.job["status"] == "success", recording.job["reason"]
    assert result.leaks == set()

    # The audit did see each row go by under a key that its receiver lacks: a label, and a derivative a tree.
    sealed, _ = recording.ciphertexts
    assert sealed[HOST] == sealed[THIRD] >= 3 * len(recording.tables.common)
