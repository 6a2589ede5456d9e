"""The engine that runs a party's tasks on its own Ray cluster.

    server (`engine`) -- driver process (`driver`, `remote_task`) -- Ray -- `node_actor` on each node -- task

An actor is a local engine with a private folder, so a task is forked, logged and stopped as it is locally. The
driver copies the task's files there and back. `pool` turns the task's `ctx.remote` calls into Ray tasks.

The server never imports Ray, which ends a process that has lost its cluster.
"""
