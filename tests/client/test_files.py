import io

import pytest

from fedsched.client.files import read_text
from fedsched.core.errors import Invalid
from fedsched.core.jobfile.documents import read_document


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("a: 1\nb: é\n".encode("cp1252"), "not UTF-8 text on line 2"),
        ("a: 1\n".encode("utf-16"), "not UTF-8 text on line 1"),
        (b"```yaml\na: 1\n```\n", "Remove the ```"),
        ("a:\xa01\nb: 2\n".encode(), "no-break space"),
    ],
)
def test_a_job_file_that_was_saved_or_pasted_badly_names_the_cause(content, said):
    with pytest.raises(Invalid, match=said):
        read_document(read_text(io.BytesIO(content)), "job.yaml")
