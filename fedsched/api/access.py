"""Lists the role that each user endpoint needs. One that is not listed is for admins alone."""

from types import MappingProxyType

from fedsched.trust.roles import Role

_NEEDED = MappingProxyType(
    {
        "scrape": Role.VIEWER,
        "catalog.peer_catalog": Role.VIEWER,
        "party.status": Role.VIEWER,
        "party.list_components": Role.VIEWER,
        "packages.list_packages": Role.VIEWER,
        "packages.list_offers": Role.VIEWER,
        "party.list_grants": Role.VIEWER,
        "peers.card": Role.VIEWER,
        "peers.list_peers": Role.VIEWER,
        "tables.list_tables": Role.VIEWER,
        "tables.show_table": Role.VIEWER,
        "jobs.list_jobs": Role.VIEWER,
        "jobs.get_job": Role.VIEWER,
        "jobs.explain_job": Role.VIEWER,
        "results.job_metrics": Role.VIEWER,
        "results.job_summaries": Role.VIEWER,
        "traces.job_trace": Role.VIEWER,
        "traces.job_profile": Role.VIEWER,
        "traces.many_traces": Role.VIEWER,
        "models.list_models": Role.VIEWER,
        "models.show_model": Role.VIEWER,
        "pipelines.list_pipelines": Role.VIEWER,
        "pipelines.show_pipeline": Role.VIEWER,
        "pipelines.list_experiments": Role.VIEWER,
        "pipelines.compare_jobs": Role.VIEWER,
        "pipelines.compare_many_jobs": Role.VIEWER,
        "events.stream_events": Role.VIEWER,
        "tokens.create_sign_in_link": Role.VIEWER,
        "dashboard.sign_out": Role.VIEWER,
        "dashboard.changes": Role.VIEWER,
        "dashboard.at_a_glance": Role.VIEWER,
        "dashboard.approvals": Role.VIEWER,
        "dashboard.peers": Role.VIEWER,
        "dashboard.compute": Role.VIEWER,
        "dashboard.workers": Role.VIEWER,
        "dashboard.objects": Role.VIEWER,
        "pipelines.upload_pipeline": Role.SUBMITTER,
        "pipelines.delete_pipeline": Role.SUBMITTER,
        "tables.upload_table": Role.SUBMITTER,
        "tables.download_table": Role.SUBMITTER,
        "tables.delete_table": Role.SUBMITTER,
        "jobs.submit_job": Role.SUBMITTER,
        "jobs.validate_job": Role.SUBMITTER,
        "jobs.stop_job": Role.SUBMITTER,
        "jobs.rerun_job": Role.SUBMITTER,
        "jobs.delete_job": Role.SUBMITTER,
        "results.job_logs": Role.SUBMITTER,
        "results.read_log": Role.SUBMITTER,
        "results.job_output": Role.SUBMITTER,
        "results.job_scores": Role.SUBMITTER,
        "results.count_scores": Role.SUBMITTER,
        "models.import_model": Role.SUBMITTER,
        "models.export_model": Role.SUBMITTER,
        "models.delete_model": Role.SUBMITTER,
        "models.tag_model": Role.SUBMITTER,
        "models.untag_model": Role.SUBMITTER,
        "models.predict": Role.SUBMITTER,
        "fate_clients.serve": Role.SUBMITTER,
    }
)


def role_needed(endpoint: str) -> Role:
    return _NEEDED.get(endpoint, Role.ADMIN)
