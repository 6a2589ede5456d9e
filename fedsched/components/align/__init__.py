"""Components that find the rows which parties have in common."""
