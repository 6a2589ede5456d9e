"""What Perfetto asks of a trace-event file."""

from collections import defaultdict


def assert_perfetto_can_draw(document):
    """Slices on one track nest, and each arrow runs forward from an open slice to an open slice."""
    events, slices, arrows = document["traceEvents"], defaultdict(list), defaultdict(dict)
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    for event in events:
        if event["ph"] == "X":
            slices[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert slices.keys() == named
    for track in slices.values():
        assert not [(a, b) for a in track for b in track if a[0] < b[0] < a[1] < b[1]]
    for event in events:
        if event["ph"] in "sf":
            # Perfetto takes the innermost open slice, and points the arrow at whichever began later.
            track = slices[event["pid"], event["tid"]]
            arrows[event["id"]][event["ph"]] = max(
                start for start, end in track if start <= event["ts"] < end
            )
    assert len(arrows) == len(document["metadata"]["fedsched"]["links"])
    assert all(arrow["s"] <= arrow["f"] for arrow in arrows.values())
