"""Components that compute statistics."""
