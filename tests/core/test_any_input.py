"""Whatever they are given, the parsers return a spec that survives the wire, or refuse."""

import copy
import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from fedsched.core.errors import FedschedError
from fedsched.core.jobfile.load import load_job
from fedsched.core.spec.graph import check_graph
from fedsched.core.spec.spec import JobSpec
from fedsched.fate import read_prediction, translate
from fedsched.fate.modules import SUPPORTED
from tests.core.sample_job import JOB
from tests.support.fuzzing import containers, seeded

WORDS = [
    *("guest", "0", "0|1", "all", "9999", "data", "model", "cache", "common", "role", "user", "users", "at"),
    *("need_run", "timeout", "task_cores", "inheritance_info", "job_id", "predict", "reader_0.data", "needs"),
    *("${params.rounds}", "${params.x}", "\ud800", "a\n", ""),
    *sorted({part for module in SUPPORTED.values() for key in module.rules for part in key.split(".")}),
]
words = st.sampled_from(WORDS) | st.text(max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=5,
)
YAML_PIECES = [
    *("&a ", "*a", "<<: ", "!!int ", "!!bool ", "!!map ", "!!set ", "!x ", "!<%ff> ", "!", "? ", ": ", "- "),
    *("[", "]", "{", "}", '"', "'", "\n", "\t", "\0", "\ud800", '"\\UFFFFFFFF"', "0x_", "._", "|9", "---\n"),
    *("%YAML 1.1\n---\n", "%YAML 1.7\n---\n", "%TAG ! x\n---\n", "="),
]


def mutated(data, document):
    document = copy.deepcopy(document)
    for _ in range(data.draw(st.integers(0, 2))):
        found = list(containers(document))
        target = found[data.draw(st.integers(0, len(found) - 1))]
        if isinstance(target, list):
            target.append(data.draw(values))
        else:
            target[data.draw(st.sampled_from([*target, "x"]) | words)] = data.draw(values)
    return json.dumps(document, indent=1) if data.draw(st.booleans()) else document


def exercise(load):
    try:
        draft = load()
    except FedschedError as error:
        assert str(error).encode()
        return
    assert JobSpec.model_validate_json(draft.spec.text()) == draft.spec
    for fault in check_graph(draft.spec) + draft.faults + draft.notes:
        assert str(draft.locate(fault)).encode()


@seeded
@given(st.lists(st.tuples(st.integers(0, len(JOB)), st.sampled_from(YAML_PIECES)), max_size=4), st.booleans())
def test_damaged_yaml(insertions, from_nothing):
    text = "" if from_nothing else JOB
    for at, piece in insertions:
        text = text[:at] + piece + text[at:]
    exercise(lambda: load_job(text))


SOUND_JOB = load_job(JOB).spec.model_dump(exclude_none=True)


@seeded
@given(
    st.data(), st.lists(st.builds("{}={}".format, st.sampled_from(["rounds", "read.a.b"]), words), max_size=1)
)
def test_damaged_native_jobs(data, assignments):
    exercise(lambda: load_job(mutated(data, SOUND_JOB), assignments=assignments))


@seeded
@given(data=st.data())
def test_damaged_fate_files(shared, data):
    dsl, conf, predict = (
        mutated(data, json.loads((shared / "fate" / "jobs" / f"hetero_lr_{name}.json").read_text()))
        for name in ("dsl", "conf", "predict_conf")
    )
    exercise(lambda: translate(dsl, conf))
    with suppress(FedschedError):
        read_prediction(predict, "conf")
