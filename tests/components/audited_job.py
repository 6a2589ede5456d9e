"""The training job whose traffic is audited."""

from tests.support.traffic import TABLE

GUEST, HOST, THIRD = "9999", "10000", "10001"


def training(parties, train):
    # A regression's labels are marker values too.
    label = {"label": "c", "label_type": "float"} if train["uses"] == "audited_linr" else {"label": "y"}
    return {
        "parties": parties,
        "steps": {
            "read": {"uses": "reader", "with": {"table": TABLE}, "roles": ["guest", "host"]},
            "prepare": {
                "uses": "data_transform",
                "inputs": {"data": "read.data"},
                "with": {"standardize": True},
                "at": {"guest": label},
            },
            "align": {"uses": "intersection", "inputs": {"data": "prepare.data"}},
            "train": {**train, "inputs": {"train_data": "align.data", **train.get("inputs", {})}},
        },
    }
