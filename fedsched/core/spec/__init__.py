"""The job spec, and what can be derived from it and checked without a server."""
