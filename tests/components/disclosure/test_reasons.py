import pyarrow as pa
import pytest

from fedsched import StepError, Terms
from fedsched.components.learn.hetero_lr import hetero_lr
from fedsched.components.prepare.feature_scale import feature_scale
from fedsched.testing import run
from fedsched.worker.task.reasons import WITHHELD, quoting_only


@pytest.mark.parametrize("name", ["Ann", "O'Brien", 'say "a"', "both ' and \"", "a\\", "a\nb", "', 'age", ""])
def test_only_known_strings_stay_quoted(name):
    reason = f"This party's `table`'s column {'age'!r} lacks {name!r}, {'Bo'!r}; the parties' logs say more."
    assert quoting_only({"columns": ["age"]}, reason) == (
        f"This party's `table`'s column 'age' lacks {WITHHELD}; the parties' logs say more."
    )


@pytest.mark.parametrize(
    ("terms", "columns", "quoted"),
    [(Terms(), None, False), (Terms(), ["Ann"], True), (Terms(rows=True), None, True)],
)
def test_a_name_from_the_data_stays_in_the_log_unless_rows_are_allowed(terms, columns, quoted, capsys):
    inputs = {
        "guest": {"data": pa.table({"id": ["1"], "Ann": [1]})},
        "host": {"data": pa.table({"id": ["1"], "Ann": ["text"]})},
    }
    parties = {"guest": [1], "host": [2]}
    with pytest.raises(StepError, match="not a number") as error:
        run(feature_scale, parties, inputs=inputs, parameters={"columns": columns}, terms=terms)
    assert ("Ann" in str(error.value)) == quoted
    assert quoted or "Column 'Ann' holds a value" in capsys.readouterr().out


def test_a_key_that_would_take_hours_to_make_is_refused():
    with pytest.raises(StepError, match=r"'key_length' is not valid.*16384"):
        hetero_lr.bind({"key_length": 10_000_000})
