import subprocess
import sys

import pytest

from fedsched.core.tasks import Seat
from fedsched.worker.mailbox import Mailbox

HOST = Seat("host", "10000")


def test_any_name_stays_in_the_folder_and_a_repeat_is_harmless(tmp_path):
    mailbox, name = Mailbox(tmp_path / "mail"), "../\0" + "银" * 190
    for _ in range(2):
        mailbox.store(HOST, name, 0, [b"a", b"b"])
    assert list(mailbox.folder.iterdir()) == [mailbox.path(HOST, name, 0)]
    assert mailbox.path(HOST, name, 0).read_bytes() == b"ab"


def test_a_broken_stream_leaves_nothing(tmp_path):
    def chunks():
        yield b"a"
        raise ConnectionError

    with pytest.raises(ConnectionError):
        Mailbox(tmp_path).store(HOST, "m", 0, chunks())
    assert not list(tmp_path.iterdir())


def test_the_server_side_imports_neither_numpy_nor_arrow():
    code = "import sys, fedsched.server; print({'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
