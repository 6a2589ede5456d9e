"""Joins the parties' timings into one trace of a job, and finds its critical path."""
