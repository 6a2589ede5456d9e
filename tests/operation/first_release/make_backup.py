"""Makes `backup.zip` with the first release. In a checkout of commit 6929298: `PYTHONPATH=. python THIS_FILE`.

Its party exists only for this: the key and the token guard nothing.
"""

import tempfile
from contextlib import closing
from pathlib import Path

from tests.network import Network

from fedsched import server

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(Network(Path(scratch), ids=("9999",))) as net:
        party = net[9999]
        (party.home.components / "probes.py").unlink()
        net.start()
        party.upload("t/people", "id,name\n007,Zoë\n")
        steps = {"read": {"uses": "reader", "with": {"table": "t/people"}}}
        party.run({"parties": {"guest": [9999]}, "steps": steps})
        server.back_up(party.home, Path(__file__).with_name("backup.zip"))
