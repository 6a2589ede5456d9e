"""One archive of a whole party, and a new home made from it."""
