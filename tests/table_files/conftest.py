import pyarrow as pa
import pytest

from fedsched.core.errors import Invalid
from fedsched.table_files.options import MAX_BYTES, ReadOptions
from fedsched.table_files.read import store_file


class Uploads:
    def __init__(self, folder):
        self.source, self.target, self.scratch = folder / "source", folder / "table", folder / "scratch"

    def __call__(self, content, max_bytes=MAX_BYTES, **options):
        """The stored table. What was understood is left in `said`, and its notes in `notes`."""
        self.target.unlink(missing_ok=True)
        self.source.write_bytes(content.encode() if isinstance(content, str) else content)
        self.said = store_file(
            self.source, self.target, ReadOptions(**options), self.scratch, max_bytes=max_bytes
        )
        self.notes = " ".join(self.said.notes)
        table = pa.ipc.open_file(pa.BufferReader(self.target.read_bytes())).read_all()
        assert table.num_rows == self.said.rows
        assert table.schema.metadata[b"fedsched.id"] == self.said.id_column.encode()
        assert not list(self.scratch.iterdir())
        return table

    def refused(self, content, error=Invalid, **options):
        with pytest.raises(error) as caught:
            self(content, **options)
        assert not self.target.exists()
        assert not list(self.scratch.glob("*"))
        assert caught.value.hint
        return str(caught.value)


@pytest.fixture
def upload(tmp_path):
    return Uploads(tmp_path)
