"""Pure rules: no I/O, clock or thread. Time and ids arrive as arguments."""
