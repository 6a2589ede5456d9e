"""A site's categories leave it only with `rows`, and never as hashes against which guesses can be tested."""

import hashlib

import pyarrow as pa
import pytest

from fedsched import StepError, Terms
from fedsched.components.prepare.encode import encode
from fedsched.testing import run


def pooled(terms, sent):
    def site(diagnosis):
        return {"data": pa.table({"id": list(map(str, range(100))), "diagnosis": [diagnosis] * 100})}

    return run(
        encode,
        {"guest": ["0"], "host": ["1"]},
        inputs={"guest": site("flu"), "host": site("hiv")},
        parameters={"method": "one_hot", "pooled": True},
        terms={"host": terms},
        on_message=lambda *message: sent.append(message[-1]),
    )["guest", "0"]


def test_levels_that_the_job_does_not_list_need_rows():
    assert pooled(Terms(rows=True), []).summary["levels"] == {"diagnosis": ["flu", "hiv"]}
    with pytest.raises(StepError, match=r"`levels`.*Party 1 can agree with `--allow rows`"):
        pooled(Terms(), sent := [])
    assert "hiv" not in repr(sent) and hashlib.sha256(b"hiv").hexdigest() not in repr(sent)
