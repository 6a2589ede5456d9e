"""The first schema. A migration is a frozen copy, and never imports the models."""

from typing import Any

import peewee as pw
from playhouse.sqlite_ext import AutoIncrementField


def up(migrator: Any, db: pw.Database) -> None:
    mysql = isinstance(db, pw.MySQLDatabase)
    # SQLite would otherwise hand out the id of a deleted row again.
    serial: Any = pw.BigAutoField if mysql else AutoIncrementField

    class Row(pw.Model):
        class Meta:
            database = db
            legacy_table_names = False
            # MySQL's default collation takes `A` and `a` for one name.
            table_settings = ("ENGINE=InnoDB", "CHARACTER SET utf8mb4 COLLATE utf8mb4_bin") if mysql else ()

    class Party(Row):
        party_id = pw.CharField(64, primary_key=True)

    class Node(Row):
        id = pw.CharField(32, primary_key=True)
        name = pw.CharField(255)
        address = pw.CharField(512)
        beats = pw.BigIntegerField()

    class Peer(Row):
        party_id = pw.CharField(64, primary_key=True)
        url = pw.CharField(512)
        public_key = pw.CharField(64)
        added_ms = pw.BigIntegerField()
        ca_pem = pw.TextField(null=True)
        client_cert = pw.TextField(null=True)
        client_key = pw.TextField(null=True)
        proxy = pw.TextField(null=True)

    class KeyChange(Row):
        id = serial()
        old_key = pw.CharField(64, unique=True)
        endorsement = pw.CharField(255)
        sealed = pw.CharField(255, null=True)
        at_ms = pw.BigIntegerField()

    class PeerGrant(Row):
        id = pw.CharField(32, primary_key=True)
        peer = pw.CharField(64, index=True)
        tables = pw.TextField()
        components = pw.TextField()
        show = pw.TextField()
        created_ms = pw.BigIntegerField()
        expires_ms = pw.BigIntegerField(null=True)

    class StoredTable(Row):
        name = pw.CharField(255, primary_key=True)
        version = pw.CharField(32)
        rows = pw.BigIntegerField()
        columns = pw.TextField()
        id_column = pw.TextField()
        size_bytes = pw.BigIntegerField()
        created_ms = pw.BigIntegerField()

    class Job(Row):
        id = serial()
        job_id = pw.CharField(64, unique=True)
        initiator = pw.CharField(64)
        user = pw.CharField(200)
        name = pw.CharField(200)
        experiment = pw.CharField(200)
        parties = pw.TextField()
        idempotency_key = pw.CharField(64, null=True, unique=True)
        request_digest = pw.CharField(64, null=True)
        created_ms = pw.BigIntegerField()
        deleted = pw.BooleanField()
        run = pw.IntegerField()
        digest = pw.CharField(64)
        status = pw.CharField(16)
        reason = pw.TextField(null=True)
        progress = pw.IntegerField()
        started_ms = pw.BigIntegerField(null=True)
        ended_ms = pw.BigIntegerField(null=True, index=True)
        model = pw.TextField(null=True)
        revision = pw.IntegerField()
        owner = pw.CharField(32)
        wake_ms = pw.BigIntegerField(null=True)
        coordination = pw.TextField(null=True)
        consent = pw.CharField(16)
        findings = pw.TextField(null=True)
        approved = pw.CharField(64, null=True)
        origins = pw.TextField(null=True)
        size_bytes = pw.BigIntegerField()
        verdict = pw.BooleanField()
        update_number = pw.IntegerField()
        heard_ms = pw.BigIntegerField()
        cut_off = pw.TextField(null=True)
        hold = pw.CharField(16)
        turn = pw.IntegerField()
        cores = pw.IntegerField()
        rank = pw.IntegerField()
        insists = pw.BooleanField()
        overtaken = pw.IntegerField()
        opened_ms = pw.BigIntegerField(null=True)
        waits = pw.TextField(null=True)

        class Meta:
            indexes = (
                (("hold", "initiator", "id"), False),
                (("hold", "initiator", "insists", "rank", "id"), False),
                (("experiment", "id"), False),
                (("status", "id"), False),
                (("wake_ms", "initiator"), False),
            )

    class Spec(Row):
        id = serial()
        job_id = pw.CharField(64)
        run = pw.IntegerField()
        text = pw.TextField()

        class Meta:
            indexes = ((("job_id", "run"), True),)

    class Task(Row):
        id = serial()
        job_id = pw.CharField(64)
        step = pw.CharField(64)
        version = pw.IntegerField()
        role = pw.CharField(64)
        party_id = pw.CharField(64)
        run = pw.IntegerField()
        superseded = pw.BooleanField()
        status = pw.CharField(16)
        reason = pw.TextField(null=True)
        lost = pw.BooleanField()
        started_ms = pw.BigIntegerField(null=True)
        ended_ms = pw.BigIntegerField(null=True)
        live_job = pw.CharField(64, null=True, index=True)
        cores = pw.IntegerField()
        user_id = pw.CharField(200, null=True)
        stopping = pw.CharField(16, null=True)
        progress = pw.DoubleField(null=True)
        resume_at = pw.IntegerField(null=True)
        checkpoints = pw.TextField(null=True)
        partners_ended = pw.TextField(null=True)
        used = pw.TextField(null=True)
        reused_from = pw.BigIntegerField(null=True)
        outputs = pw.TextField(null=True)
        summary = pw.TextField(null=True)
        spans = pw.TextField(null=True)

        class Meta:
            indexes = ((("job_id", "step", "role", "party_id", "version"), True),)

    class Metric(Row):
        id = serial()
        job_id = pw.CharField(64)
        step = pw.CharField(64)
        role = pw.CharField(64)
        version = pw.IntegerField()
        name = pw.TextField()
        value = pw.DoubleField(null=True)
        iteration = pw.BigIntegerField(null=True)

        class Meta:
            indexes = ((("job_id", "step", "role", "version"), False),)

    class TracePart(Row):
        id = pw.BigAutoField()
        job_id = pw.CharField(64, index=True)
        whole_run = pw.IntegerField(null=True)
        text = pw.TextField()

    class SavedModel(Row):
        version = pw.CharField(80, primary_key=True)
        model_id = pw.TextField()
        job_id = pw.CharField(64, index=True)
        run = pw.IntegerField()
        spec = pw.TextField()
        fitted = pw.TextField()
        origins = pw.TextField()
        created_ms = pw.BigIntegerField()

    class Outbox(Row):
        id = serial()
        owner = pw.CharField(32)
        peer = pw.CharField(64)
        job_id = pw.CharField(64, index=True)
        run = pw.IntegerField()
        lasting = pw.BooleanField()
        path = pw.CharField(512)
        body = pw.TextField()
        created_ms = pw.BigIntegerField()
        problem = pw.TextField(null=True)
        errors = pw.IntegerField()

        class Meta:
            indexes = ((("peer", "id"), False),)

    class AuditEntry(Row):
        number = pw.BigIntegerField(primary_key=True)
        at_ms = pw.BigIntegerField()
        actor = pw.CharField(200)
        action = pw.CharField(32)
        job_id = pw.CharField(64, null=True, index=True)
        details = pw.TextField()
        hash = pw.CharField(64)

    class PeerUsage(Row):
        party_id = pw.CharField(64, primary_key=True)
        stored_bytes = pw.BigIntegerField()

    class Pipeline(Row):
        id = serial()
        name = pw.CharField(64)
        version = pw.CharField(64)
        digest = pw.CharField(64)
        source = pw.TextField(null=True)
        params = pw.TextField()
        created_ms = pw.BigIntegerField()
        created_by = pw.CharField(200)

        class Meta:
            indexes = ((("name", "version"), True),)

    class Webhook(Row):
        id = pw.CharField(32, primary_key=True)
        url = pw.TextField()
        secret = pw.CharField(64)
        events = pw.TextField()
        created_ms = pw.BigIntegerField()

    class FlowKey(Row):
        app_key = pw.CharField(32, primary_key=True)
        secret = pw.CharField(64)
        created_ms = pw.BigIntegerField()
        created_by = pw.CharField(64)

    class FlowNonce(Row):
        digest = pw.CharField(64, primary_key=True)
        expires_ms = pw.BigIntegerField(index=True)

    class FateFiles(Row):
        job_id = pw.CharField(64, primary_key=True)
        dsl = pw.TextField()
        conf = pw.TextField()

    class Deployment(Row):
        version = pw.CharField(32, primary_key=True)
        model_version = pw.CharField(80, index=True)
        dsl = pw.TextField()
        created_ms = pw.BigIntegerField()

    class SignIn(Row):
        hash = pw.CharField(64, primary_key=True)
        user = pw.CharField(64)
        seal = pw.CharField(64)
        is_link = pw.BooleanField()
        expires_ms = pw.BigIntegerField()

    class Token(Row):
        name = pw.CharField(64, primary_key=True)
        role = pw.CharField(16)
        hash = pw.CharField(64, unique=True)
        created_ms = pw.BigIntegerField()
        created_by = pw.CharField(64)

    # Safe to repeat, since MySQL cannot roll back a schema change that was cut short.
    db.create_tables(
        [
            Party,
            Node,
            Peer,
            KeyChange,
            PeerGrant,
            StoredTable,
            Job,
            Spec,
            Task,
            Metric,
            TracePart,
            SavedModel,
            Outbox,
            AuditEntry,
            PeerUsage,
            Pipeline,
            FlowKey,
            FlowNonce,
            FateFiles,
            Deployment,
            SignIn,
            Webhook,
            Token,
        ],
        safe=True,
    )
