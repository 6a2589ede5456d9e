"""Runs the parts that are named, or all of them, and prints one table."""

import sys
from functools import cache

from benchmarks import peers
from benchmarks.report import Figure, finish
from benchmarks.scheduling import distance, floor, flower, history, scale, speed, training

ours = cache(speed.measure)


def against_the_floor():
    parts = floor.measure()
    floor_s, measured = sum(parts.values()), ours()
    listed = ", ".join(f"{name} {part_s * 1e3:.1f}" for name, part_s in parts.items())
    yield Figure(f"The floor: {listed}", floor_s * 1e3, "ms")
    for name, took_s, most in (
        ("One more step in a chain of 50", measured.step_s, 5),
        ("The same with one task, at a partner", measured.one_task_step_s, None),
        ("A one-step job", measured.one_step_s, 15),
        ("A message and its answer", measured.message_s, 3),
    ):
        yield Figure(f"{name}: {took_s * 1e3:.1f} ms", took_s / floor_s, "× the floor", most)
    yield Figure("200 one-step jobs at once", measured.jobs_per_s, "jobs/s")


def against_the_peers():
    for name, tuned in ((name, tuned) for name in ("flare", "flower") for tuned in (False, True)):
        peer, measured = peers.measure(name, tuned), ours()
        label = f"{peer.label}, {'tuned' if tuned else 'defaults'}"
        least = 100 if name == "flare" else None
        faster = peer.one_step_s / measured.one_step_s
        yield Figure(f"{label}: a one-step job, {peer.one_step_s:.1f} s", faster, "× ours", at_least=least)
        yield Figure(f"{label}: one more round, {peer.step_s:.2f} s", peer.step_s / measured.step_s, "× ours")
        burst = f"{peer.burst} jobs at once, {peer.jobs_per_s:.2f} a second"
        yield Figure(f"{label}: {burst}", measured.jobs_per_s / peer.jobs_per_s, "× fewer", at_least=least)
        yield Figure(f"{label}: an idle client, {peer.idle_core_percent:.1f}% of a core", peer.idle_mb, "MB")


PARTS = {
    "floor": against_the_floor,
    "peers": against_the_peers,
    "flower": flower.figures,
    "distance": distance.figures,
    "steps": scale.steps,
    "members": scale.members,
    "queue": scale.queue,
    "sqlite": history.on_sqlite,
    "mariadb": history.on_mariadb,
    "training": training.figures,
}


def main(names):
    if unknown := [name for name in names if name not in PARTS]:
        sys.exit(f"There is no part {unknown[0]!r}. The parts are: {', '.join(PARTS)}.")
    figures = []
    for name in names or PARTS:
        for figure in PARTS[name]():
            print(f"{figure.name}: {figure.value:,.2f} {figure.unit}", file=sys.stderr, flush=True)
            figures.append(figure)
    finish(figures)


if __name__ == "__main__":
    main(sys.argv[1:])
