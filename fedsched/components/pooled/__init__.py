"""Statistics over the rows of several sites, computed from secure sums."""
