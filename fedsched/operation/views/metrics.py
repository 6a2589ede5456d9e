"""Reads tasks' metrics a page at a time, so that memory does not grow with their number."""

from collections.abc import Iterable, Iterator

from fedsched.core.tasks import TaskKey
from fedsched.db.models import Metric
from fedsched.db.prepared import Prepared
from fedsched.operation.data.results import MetricView
from fedsched.operation.store import Store

PAGE_ROWS = 2000

_PAGE = Prepared(
    lambda job_id, step, version, role, after: (
        Metric.select(Metric.id, Metric.name, Metric.value, Metric.iteration)
        .where(Metric.job_id == job_id, Metric.step == step, Metric.role == role, Metric.version == version)
        .where(Metric.id > after)
        .order_by(Metric.id)
        .limit(PAGE_ROWS)
    )
)


def pages(store: Store, tasks: Iterable[TaskKey]) -> Iterator[list[MetricView]]:
    """No page is empty. Each is read in a transaction of its own, so a slow reader holds none open."""
    for key in tasks:
        after, more = 0, True
        while more:
            with store.db.read():
                rows = _PAGE.tuples(key.job_id, key.step, key.version, key.role, after)
            if not rows:
                break
            after, more = rows[-1][0], len(rows) == PAGE_ROWS
            place = {"step": key.step, "role": key.role, "party_id": key.party_id}
            yield [MetricView(**place, name=name, value=value, iteration=at) for _, name, value, at in rows]
