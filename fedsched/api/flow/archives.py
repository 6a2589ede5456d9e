"""The .tar.gz files that FATE's clients download and unpack."""

import tarfile
import tempfile
import time
from collections.abc import Iterable, Mapping

from flask import Response, send_file

from fedsched.api.node import services


def archive(members: Mapping[str, Iterable[bytes]]) -> Response:
    """Made on disk, since tar needs each size first. The names must be safe: the clients do not check them."""
    folder = services().store.data.root
    packed = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - the response closes it.
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name, chunks in members.items():
            with tempfile.TemporaryFile(dir=folder) as content:
                content.writelines(chunks)
                entry = tarfile.TarInfo(name)
                entry.size, entry.mtime = content.tell(), int(time.time())
                content.seek(0)
                tar.addfile(entry, content)
    packed.seek(0)
    return send_file(packed, mimetype="application/x-tar")
