"""Running tasks: engines, the component API and the files that tasks exchange."""
