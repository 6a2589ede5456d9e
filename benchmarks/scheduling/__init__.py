"""What scheduling costs, beside its floor and its peers. `make bench` runs it."""
