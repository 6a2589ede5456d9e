"""What runs inside a task's process: the component API and its execution."""
