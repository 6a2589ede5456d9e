"""Read-only views of jobs and of the party, for its users."""
