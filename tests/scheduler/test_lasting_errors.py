"""A record that the database will never take fails its own job, once. These run on the simulator."""

import logging

import pytest

from tests.scenarios.commands import Commands


@pytest.fixture
def script(tmp_path):
    commands = Commands()
    commands.world.folder = tmp_path
    for line in ("parties guest cores=1", "wait 0s"):
        commands.run(line)
    return commands


def rows(script, query):
    return script.world.sites["guest"].disk.rows(query)


def refuse(script, change, when):
    rows(script, f"CREATE TRIGGER no BEFORE {change} WHEN {when} BEGIN SELECT RAISE(ABORT, 'never'); END")


def run(script, *steps):
    """One job for each step, which take the one core in turn."""
    for step in steps:
        script.run(f"submit {step} guest\n  {step}")
    script.run("wait 60s")
    return dict(rows(script, "SELECT name, status FROM job"))


def errors(caplog):
    return [record for record in caplog.records if record.levelno >= logging.ERROR]


def test_a_partys_own_command_does_not_undo_the_end_of_the_job_before_it(script, monkeypatch):
    tasks = script.world.sites["guest"].nodes[0].services.dispatcher.tasks
    create = type(tasks).create

    def create_and_fail(self, job, command):
        reply = create(self, job, command)
        if command.step == "bad":
            raise RuntimeError
        return reply

    monkeypatch.setattr(type(tasks), "create", create_and_fail)
    assert run(script, "first", "bad", "last") == {"first": "success", "bad": "failed", "last": "success"}
    assert rows(script, "SELECT step, version FROM task") == [("first", 0), ("last", 0)]
    script.world.require_rest()


def test_a_task_whose_failure_cannot_be_reported_fails_its_job_and_frees_its_core(script):
    ending = "NEW.step = 'bad' AND NEW.live_job IS NULL"
    refuse(script, "UPDATE OF revision ON task", ending)
    assert run(script, "bad", "next") == {"bad": "failed", "next": "success"}
    assert "could not record the end of step bad" in rows(script, "SELECT reason FROM job")[0][0]
    script.world.require_rest()


def test_an_ending_that_can_never_be_stored_is_not_tried_again(script, caplog):
    refuse(script, "UPDATE ON task", "NEW.live_job IS NULL")
    assert run(script, "bad") == {"bad": "failed"}
    assert errors(caplog)
    caplog.clear()
    script.world.sites["guest"].nodes[0].services.recovery.sweep()
    assert caplog.records == []


def test_a_task_whose_files_cannot_be_read_does_not_keep_its_server_from_starting(script):
    script.run("submit job guest\n  work")
    node = script.world.sites["guest"].nodes[0]
    folder = node.store.data.checkpoints(*node.engine.running)
    folder.parent.mkdir(parents=True)
    folder.touch()
    for line in ("crash guest 1s", "wait 10s"):
        script.run(line)
    assert rows(script, "SELECT status FROM job") == [("failed",)]
    script.world.require_rest()
