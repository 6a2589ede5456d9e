"""From what each party timed to one trace of a job, and from that to its critical path."""
