import json

import pytest
from pydantic import Field

from fedsched.core.errors import Invalid
from fedsched.core.jobfile.draft import Draft, located
from fedsched.core.jobfile.load import load_job
from fedsched.core.jobfile.schema import job_file_schema, keys_of
from fedsched.core.spec.faults import Fault
from fedsched.core.spec.graph import check_graph, topological_order
from fedsched.core.spec.overrides import apply_overrides
from fedsched.core.spec.preflight import not_installed
from fedsched.core.spec.spec import JobSpec, Step
from fedsched.core.units import format_size
from tests.core.sample_job import JOB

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
        (HEAD + "params: {u: null}\nsteps: {a: {uses: '${params.u}'}}", "'uses' is missing"),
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


def test_the_text_that_parties_digest_is_that_of_the_first_release():
    step = {"memory": "4.1GB", "retry_delay": "1s", "timeout": 0.0014, "needs": "b", "uses": "x"}
    job = {"users": {1: "", 2: "u"}, "timeout": "2h", "steps": {"a": step}, "parties": {"host": [2, 1]}}
    assert load_job(job).spec.text() == (
        '{"parties":{"host":["2","1"]},"steps":{"a":{"uses":"x","needs":["b"],"timeout":0.001,'
        '"memory":4100000000}},"timeout":7200.0,"users":{"2":"u"}}'
    )


@pytest.mark.parametrize(
    ("written", "shown"),
    [("1.5 gib", "1536MiB"), ("2GB", "2GB"), ("1.001GB", "1001MB"), (3 * 2**30, "3GiB"), ("1000TB", "1000TB")]
    + [(wrong, None) for wrong in ("10m", "2GB or so", "1,5GB", "8Gbit", "999kB", "1001TB", 500, True)],
)
def test_sizes(written, shown):
    draft = load_job({"parties": {"guest": 1}, "steps": {"a": {"uses": "x", "memory": written}}})
    if shown:
        assert format_size(draft.spec.steps["a"].memory) == shown
    else:
        assert "a size such as 500MB" in draft.faults[0].message


def test_a_new_field_is_checked_and_in_the_schema(monkeypatch):
    class Later(JobSpec):
        quorum: int | None = Field(None, ge=1, le=9, description="How many must answer.")
        spare: list[Step] = Field([], max_length=1)

    for module in ("load", "schema"):
        monkeypatch.setattr(f"fedsched.core.jobfile.{module}.JobSpec", Later)
    job = HEAD + "params: {n: 2}\nsteps: {a: {uses: x}}\n"
    assert load_job(job + "quorum: ${params.n}").spec.text().endswith('"quorum":2}')
    assert [str(fault) for fault in load_job(job + "quorum: 0\nspare: {use: x}").faults] == [
        "job:4: quorum: This must be a whole number from 1 to 9, not 0.",
        "job:5: spare.use: 'use' is not a key here. Did you mean 'uses'?",
    ]
    assert [fault.key for fault in refused(job + "spare: [{uses: x}, {uses: y}]")] == ["spare"]
    assert job_file_schema()["properties"]["quorum"]["anyOf"][0]["maximum"] == 9


def test_every_key_has_a_description():
    assert all(shape.description for model in (JobSpec, Step) for shape in keys_of(model).values())


def test_a_fault_that_several_parties_found_is_told_once():
    path = ("steps", "train", "with", "max_iter")
    faults = [Fault(message=f"At {p}", detail="Too low.", party_id=p, path=path) for p in "12"]
    faults += [not_installed("read", "raeder", "1", ["reader"]), not_installed("read", "raeder", "2", None)]
    misspelt, merged = located(load_job(JOB), faults)
    assert (misspelt.party_id, misspelt.hint) == ("1", "Did you mean 'reader'?")
    assert merged.message == "Step train at parties 1, 2: Too low."
