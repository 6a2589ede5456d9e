import json

import pytest

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.draft import Draft
from fedsched.core.jobfile.load import load_job
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.graph import check_graph, topological_order
from fedsched.core.spec.overrides import apply_overrides
from fedsched.core.spec.spec import JobSpec

JOB = """\
name: credit-${params.rounds}
parties: {guest: 007, host: [1.10, "${params.partner}"]}
params: {rounds: 5, partner: 010, day: 2024-01-31, code: "12"}
timeout: 2h
steps:
  read:
    uses: reader
    with: &shared {table: demo/a, y: no}
    at:
      007: {table: demo/b}
  train:
    uses: hetero_lr
    inputs: {train_data: read.data}
    with:
      <<: *shared
      max_iter: ${params.rounds}
    at: {host: {max_iter: 2, group: {a: 1, b: 2}}}
    retries: ${params.rounds}
"""
HEAD = "parties: {guest: [1], host: [2]}\n"


def refused(source, file="job"):
    with pytest.raises(Invalid) as caught:
        load_job(source, file)
    return [Fault(**fault) for fault in caught.value.faults]


def spec_of(steps, **fields):
    return JobSpec.model_validate({"parties": {"guest": ["1"], "host": ["2"]}, "steps": steps, **fields})


@pytest.mark.parametrize("text", [JOB, "\ufeff" + JOB.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_a_file_is_read_as_written(text):
    draft = load_job(text, "job.yaml")
    spec = draft.spec
    assert draft.faults == check_graph(spec) == []
    assert (spec.name, spec.timeout, spec.steps["train"].retries) == ("credit-5", 7200, 5)
    assert spec.parties == {"guest": ["007"], "host": ["1.10", "010"]}
    assert spec.params["day"] == "2024-01-31"
    assert spec.parameters("read", "guest", "007") == {"table": "demo/b", "y": "no"}
    assert spec.steps["train"].with_ == {"table": "demo/a", "y": "no", "max_iter": "${params.rounds}"}
    assert JobSpec.model_validate_json(spec.text()) == spec
    located = draft.locate(Fault(message="x", path=("steps", "train", "with", "max_iter")))
    assert str(located) == "job.yaml:16: steps.train.with.max_iter: x"
    assert draft.locate(Fault(message="x", path=("steps", "train", "cores"))).line == 11


def test_json_with_tabs_has_lines_and_equals_the_dict():
    job = {"parties": {"guest": [1, 2]}, "steps": {"a": {"uses": "noop", "with": {'"{': [], "k": 1}}}}
    text = json.dumps(job, indent="\t")
    draft = load_job(text, "job.json")
    assert draft.spec == load_job(job).spec
    line = draft.locate(Fault(message="x", path=("steps", "a", "with", "k"))).line
    assert text.split("\n")[line - 1].strip() == '"k": 1'


def test_a_draft_needs_no_source():
    draft = Draft(load_job(JOB).spec)
    assert str(draft.locate(Fault(message="x", path=("steps", "read")))) == "steps.read: x"
    assert draft.component_name("reader") == "reader"


def test_every_fault_is_reported_once_with_a_usable_spec():
    text = "reuse: j\nsteps:\n  a:\n    use: noop\n    cores: true\n    timeout: ${params.t}\n    retries: -1"
    draft = load_job(HEAD + text)
    assert [(f.line, f.key) for f in draft.faults] == [
        (2, "reuse"),
        (5, "steps.a.use"),
        (6, "steps.a.cores"),
        (7, "steps.a.timeout"),
        (8, "steps.a.retries"),
    ]
    assert draft.faults[1].hint == "Did you mean 'uses'?"
    assert (draft.spec.steps["a"].uses, draft.spec.reuse) == ("noop", None)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(28))
MERGE_BOMB = "a0: &a0 {}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("", "The file is empty"),
        (HEAD, "'steps' is missing"),
        (HEAD + "steps: {a: {with: {}}}", "'uses' is missing"),
        (HEAD + "steps: {../a: {uses: noop}}", "a step's name"),
        ("a: 1\na: 2", "job:2: a: This key is already set on line 1"),
        ('{"a": 1,\n"a": 2}', "job:2: a: This key is already set on line 1"),
        ('{"a": 1,\n"b" 2}', "job:2: This is not valid JSON"),
        ("a: !!python/object/apply:os.getcwd []", "tag"),
        ("a:\n\tb: 1", "not tabs"),
        ("a: {b: ${params.x}}", "in quotes"),
        ("a: .nan", "finite"),
        ('{"a": 1e999}', "finite"),
        ('{"a": "\\ud800"}', "surrogate"),
        ('{"\\ud800": 1}', "surrogate"),
        ("a: &a [*a]", "nested"),
        ("[" * 100_000, "nested"),
        ("a: " + "[" * 100_000, "nested"),
        (BOMB, "alias"),
        (MERGE_BOMB, "alias"),
        (" " * 5_000_000, "characters"),
        ({"a": {1, 2}}, "cannot hold a set"),
        ({"parties": {"host": list(range(101))}, "steps": {"a": {"uses": "x"}}}, "limit is 100"),
        ({"parties": {"host": 1}, "steps": {n: {"uses": "x"} for n in range(5001)}}, "limit is 5000"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_file_that_gives_no_spec_is_refused(source, said):
    assert said in "\n".join(map(str, refused(source)))


@pytest.mark.parametrize(
    ("step", "path", "said"),
    [
        ({"roles": ["gest"]}, ("roles",), "Did you mean 'guest'?"),
        ({"inputs": {"data": ["raed.data"]}}, ("inputs", "data"), "Did you mean 'read'?"),
        ({"inputs": {"data": ["read"]}}, ("inputs", "data"), "Did you mean 'read.data'?"),
        ({"needs": ["gone"]}, ("needs",), "no such step"),
        ({"needs": ["b"]}, ("needs",), "b -> b"),
        ({"roles": ["guest"], "at": {"2": {}}}, ("at", "2"), "does not run it"),
        ({"at": {"guest:2": {}}}, ("at", "guest:2"), "does not run it"),
        ({"with": {"k": ["${params.x}"]}}, ("with", "k", 0), "not in `params`"),
        ({"with": {"k": float("nan")}}, ("with", "k"), "finite"),
        ({"at": {"host": {"need_run": "no"}}}, ("at", "host", "need_run"), "true or false"),
        ({"timeout": 0}, ("timeout",), "zero"),
    ],
)
def test_a_fault_of_a_step_has_its_path(step, path, said):
    (fault,) = check_graph(spec_of({"read": {"uses": "x"}, "b": {"uses": "x", **step}}))
    assert fault.path == ("steps", "b", *path)
    assert said in str(fault)


def test_faults_of_the_whole_job():
    spec = spec_of({}, parties={"guest": ["1", "1"], "host": []}, users={"3": "u"}, timeout=0)
    paths = [fault.path for fault in check_graph(spec)]
    assert paths == [("steps",), ("parties", "guest"), ("parties", "host"), ("users", "3"), ("timeout",)]
    swollen = spec_of({"a": {"uses": "x", "with": {"k": "${params.p}" * 5000}}}, params={"p": "x" * 5000})
    assert [fault.path for fault in check_graph(swollen)] == [("params",)]


def test_order_follows_the_file_and_long_chains_work():
    steps = {"c": {"uses": "x", "needs": ["a"]}, "a": {"uses": "x"}, "b": {"uses": "x"}}
    assert topological_order(spec_of(steps)) == ["a", "c", "b"]
    chain = {f"s{n}": {"uses": "x", "needs": [f"s{n + 1}"]} for n in range(4999)}
    assert topological_order(spec_of(chain | {"s4999": {"uses": "x"}}))[::4999] == ["s4999", "s0"]
    (fault,) = check_graph(spec_of(chain | {"s4999": {"uses": "x", "needs": ["s4997"]}}))
    assert "s4997 -> s4998 -> s4999 -> s4997" in fault.message


def test_overrides_apply_before_placeholders_are_filled():
    draft = load_job(JOB, "job", {"partner": "bank"}, ["rounds=3", "code=34", "day=a=b", "train.tol=x"])
    assert draft.spec.params == {"rounds": 3, "partner": "bank", "day": "a=b", "code": "34"}
    assert (draft.spec.name, draft.spec.parties["host"]) == ("credit-3", ["1.10", "bank"])
    assert str(draft.locate(Fault(message="x", path=("steps", "train", "with", "tol")))) == "train.tol: x"


def test_a_step_override_holds_at_every_role():
    before = load_job(JOB).spec
    spec = apply_overrides(before, {}, ["train.max_iter=9", "train.group.a=[1]", "read.table=1"])
    host = spec.parameters("train", "host", "010")
    assert (host["max_iter"], host["group"]) == (9, {"a": [1], "b": 2})
    assert spec.parameters("read", "guest", "007")["table"] == "1"
    assert before == load_job(JOB).spec


@pytest.mark.parametrize(
    ("assignment", "said"),
    [
        ("round=1", "rounds, partner, day, code"),
        ("trian.k=1", "Did you mean 'train'"),
        ("rounds", "KEY=VALUE"),
        ("train..k=1", "STEP.KEY"),
        ("rounds=1e999", "finite"),
    ],
)
def test_a_wrong_override_is_refused(assignment, said):
    with pytest.raises(Invalid, match=said):
        load_job(JOB, assignments=[assignment])
