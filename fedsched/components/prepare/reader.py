"""Brings a stored table into a job."""

from fedsched import Context, TableName, component


@component("reader", outputs=["data"], roles=["guest", "host", "local"], talks=())
def reader(ctx: Context, table: TableName) -> None:
    """Outputs this party's stored table NAMESPACE/NAME, or an earlier job's output @JOB/STEP[.OUTPUT]."""
    ctx.output("data", ctx.table(table))
