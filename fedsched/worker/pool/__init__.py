"""A task's pool of processes, and the objects that they share."""
