"""Which of FATE Flow's routes are served, and what to use for the others."""

from collections.abc import Callable, Mapping
from types import MappingProxyType

from flask import Blueprint, Response, g

from fedsched.api.flow import data, jobs, models, records, tracking
from fedsched.api.flow.auth import PREFIX, reply
from fedsched.core.errors import FedschedError
from fedsched.core.versions import RELEASE

blueprint = Blueprint("fate_clients", __name__)


def _versions() -> Response:
    """FATE's numbers are those of the release whose interface this is."""
    return reply({"API": "v1", "FATE": "1.11.4", "FATEFlow": "1.11.2", "fedsched": RELEASE})


_SERVED: Mapping[str, Callable[[], Response]] = MappingProxyType(
    {
        "server/version/get": _versions,
        "version/get": _versions,
        "data/upload": data.upload,
        "data/download": data.download,
        "table/table_info": data.table_info,
        "table/delete": data.delete_table,
        "job/submit": jobs.submit,
        "job/stop": jobs.stop,
        "job/rerun": jobs.rerun,
        "job/config": jobs.config,
        "job/log/download": jobs.logs,
        "job/query": records.query_jobs,
        "job/list/job": records.list_jobs,
        "job/task/query": records.query_tasks,
        "job/list/task": records.list_tasks,
        "resource/query": records.resources,
        "tracking/component/list": tracking.steps,
        "tracking/component/metrics": tracking.metric_names,
        "tracking/component/metric/all": tracking.metrics,
        "tracking/component/parameters": tracking.parameters,
        "tracking/component/output/data/download": tracking.output_data,
        "tracking/component/output/data/table": tracking.output_tables,
        "tracking/component/output/model": tracking.output_model,
        "tracking/component/summary/download": tracking.summary,
        "model/deploy": models.deploy,
        "model/get/predict/dsl": models.predict_dsl,
        "model/get/predict/conf": models.predict_conf,
        "model/query": models.query,
    }
)

# By how a route begins; the first that fits counts.
_INSTEAD = (
    (
        "table/bind",
        "Upload the file with `flow data upload`, or a query's rows with `fedsched table import`.",
    ),
    ("data/upload/history", "Use `fedsched table list` or `fedsched audit list`."),
    ("data/", "Use `flow data download`, or `fedsched table download`."),
    ("table/", "See `fedsched table --help`."),
    ("job/clean", "Use `fedsched job delete`."),
    ("job/parameter/", "Use `fedsched job rerun JOB STEP.KEY=VALUE`."),
    ("job/dsl/", "Use `flow model deploy --cpn-list`, and then `flow model get-predict-dsl`."),
    ("job/", "See `fedsched job --help`."),
    ("tracking/", "Use `fedsched job metrics` or `fedsched job output`."),
    ("model/load", "There is no online serving. Predict with a job, or with `fedsched model predict`."),
    ("model/bind", "There is no online serving. Predict with a job, or with `fedsched model predict`."),
    ("model/", "See `fedsched model --help`."),
    ("component/", "Use `flow component output-model`, or `fedsched model export`."),
    ("checkpoint/", "A task resumes from its checkpoints by itself. Use `fedsched job rerun`."),
    ("resource/", "Cores come back by themselves. `fedsched job stop` frees those of a live job."),
    ("permission/", "Use `fedsched grant`."),
    ("key/", "Use `fedsched peer` and `fedsched key`."),
    ("provider/", "Each party runs the components that it has. See `fedsched component list`."),
    ("template/", "Write a job file, or store one with `fedsched pipeline upload`."),
    (("server/", "service/"), "Use `fedsched status`, and the settings in fedsched.toml."),
    (
        ("party/", "initiator/", "tracker/"),
        "A FATE server cannot be a partner. Pair with `fedsched peer add`.",
    ),
    ("", "`fedsched --help` lists what there is, and /api/v1/docs the HTTP API."),
)


@blueprint.route(f"{PREFIX}<path:route>", methods=["GET", "POST"])
def serve(route: str) -> Response:
    if route not in _SERVED:
        g.sends_file = True  # For all that we know.
        hint = next(hint for start, hint in _INSTEAD if route.startswith(start))
        raise FedschedError(f"{PREFIX}{route[:200]} is not supported by fedsched.", hint)
    return _SERVED[route]()
