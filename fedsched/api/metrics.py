"""`/metrics`, in Prometheus's text format. Nothing is counted on the way: each scrape reads the state."""

from collections.abc import Iterator, Mapping

from flask import Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fedsched.api.node import services
from fedsched.core.versions import RELEASE
from fedsched.operation import schedules
from fedsched.operation.views import workload
from fedsched.scheduler.services import Services


def scrape() -> Response:
    return Response(generate_latest(_Gauges(services())), content_type=CONTENT_TYPE_PLAIN_0_0_4)


def _gauge(name: str, meaning: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"fedsched_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"fedsched_{name}", meaning, labels=[label])
    for key, value in sorted(values.items()):
        family.add_metric([key], value)
    return family


class _Gauges(Collector):
    """Reads the party's state as gauges, for one scrape."""

    def __init__(self, served: Services) -> None:
        self._services = served

    def collect(self) -> Iterator[GaugeMetricFamily]:
        store = self._services.store
        with store.db.read():
            now, used = workload.measure(store), self._services.cores.used().total()
        info = GaugeMetricFamily("fedsched_info", "The party and its release.", labels=["party", "version"])
        info.add_metric([store.party_id, RELEASE], 1)
        yield info
        yield _gauges("jobs", "Jobs that have not ended.", "status", now.live)
        yield _gauges(
            "jobs_ended_last_hour", "Jobs that ended in the last hour.", "status", now.ended_last_hour
        )
        yield _gauge("jobs_queued", "Jobs in line for this party's cores.", now.queued)
        yield _gauge("jobs_awaiting_approval", "Jobs that wait for an admin here.", now.awaiting_approval)
        yield _gauge("cores", "Slots that jobs can reserve.", store.capacity.now())
        yield _gauge("cores_used", "Slots that jobs hold.", used)
        yield _gauges("outbox_commands", "Commands not yet acknowledged.", "peer", now.outbox_commands)
        yield _gauges("outbox_age_seconds", "The age of the oldest of them.", "peer", now.outbox_age_s)

        listed = schedules.listed(store)
        paused = {each.name: each.paused for each in listed}
        yield _gauges("schedule_paused", "Whether it is paused.", "schedule", paused)
        for outcome in (schedules.Outcome.REFUSED, schedules.Outcome.SKIPPED):
            last = {s.name: s.last_firing is not None and s.last_firing.outcome is outcome for s in listed}
            yield _gauges(f"schedule_{outcome}", f"Whether its last firing was {outcome}.", "schedule", last)

        # A link that this node has not used yet is neither up nor down.
        links = {
            peer: link
            for peer, link in self._services.links.by_peer.copy().items()
            if peer in now.outbox_commands
        }
        trips = {peer: link.round_trip_s for peer, link in links.items() if link.round_trip_s is not None}
        up = {peer: link.problem is None for peer, link in links.items() if link.problem or peer in trips}
        yield _gauges("peer_round_trip_seconds", "How long this node's last delivery took.", "peer", trips)
        yield _gauges("peer_up", "Whether this node's last try at a delivery got through.", "peer", up)
