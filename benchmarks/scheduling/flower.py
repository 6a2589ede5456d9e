"""Runs one Flower app here and on Flower's runtime, and sends a 500 MB model to a client and back."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.parties import parties, run
from benchmarks.report import Figure
from tests.support.flower import EXAMPLES, add_everywhere, app, job

APP = EXAMPLES / "flower_numpy"
CLIENTS = ["10000", "10001", "10002"]
FILES = ["weights.json", "rounds.json"]
LARGE = """
import time
from pathlib import Path
import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client, server = ClientApp(), ServerApp()

@client.train()
def train(message, context):
    arrays = [layer + 1 for layer in message.content["arrays"].to_numpy_ndarrays()]
    return Message(RecordDict({"arrays": ArrayRecord(arrays)}), reply_to=message)

@server.main()
def main(grid, context):
    layers = [np.arange(n, n + 12_500_000, dtype=np.int32) for n in range(10)]
    message = Message(RecordDict({"arrays": ArrayRecord(layers)}), *grid.get_node_ids(), "train")
    began_s = time.monotonic()
    (reply,) = grid.send_and_receive([message])
    Path("seconds.json").write_text(str(time.monotonic() - began_s))
    for layer, back in zip(layers, reply.content["arrays"].values(), strict=True):
        assert np.array_equal(layer + 1, back.numpy())
"""


def round_s(files):
    """The mean, without the first round, in which the clients start."""
    return np.diff(files["rounds.json"]).mean()


def figures():
    theirs = {name: json.loads(content) for name, content in peers.run_on_flower(APP, FILES).items()}
    print(f"The weights on Flower's runtime: {theirs['weights.json']}", flush=True)
    with parties(4) as network, tempfile.TemporaryDirectory() as folder:
        server = network[9999]

        def written(spec):
            files = server.client.job(run(server, spec)).download_files("train", tempfile.mkdtemp(dir=folder))
            return {file.name: json.loads(file.read_text()) for file in files}

        add_everywhere(network, APP)
        same = written(job("flower-numpy", CLIENTS))
        apart = np.abs(np.subtract(same["weights.json"], theirs["weights.json"])).max()
        yield Figure(
            f"A Flower app's weights, here and on Flower: {apart:.1e} apart", apart / 1e-12, "× 1e-12", 1
        )
        ours_s = round_s(written(job("flower-numpy", CLIENTS, {"num-server-rounds": 51})))
        name = f"Its round: {ours_s * 1e3:.0f} ms, and {round_s(theirs):.1f} s on Flower"
        yield Figure(name, round_s(theirs) / ours_s, "× faster", at_least=50)
        add_everywhere([server, network[10000]], app(Path(folder, "large"), "large", LARGE))
        yield Figure(
            "A 500 MB model, to a client and back", written(job("large", ["10000"]))["seconds.json"], "s"
        )
