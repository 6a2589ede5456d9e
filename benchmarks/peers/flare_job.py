"""The code of the FLARE job. It is copied into the job, so it imports nothing of ours."""

import json
import time
from pathlib import Path

from nvflare.apis.controller_spec import Task
from nvflare.apis.executor import Executor
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply


class Nothing(Executor):
    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        return make_reply(ReturnCode.OK)


class Rounds(Controller):
    def __init__(self, rounds, **options):
        super().__init__(**options)
        self._rounds = rounds

    def control_flow(self, abort_signal, fl_ctx):
        ends_s = []
        for _ in range(self._rounds):
            task = Task("nothing", Shareable())
            self.broadcast_and_wait(task, fl_ctx, min_responses=3, abort_signal=abort_signal)
            codes = [one.result and one.result.get_return_code() for one in task.client_tasks]
            if codes != [ReturnCode.OK] * 3:
                self.system_panic(f"The clients answered {codes}.", fl_ctx)
                return
            ends_s.append(time.monotonic())
        (Path.home() / "rounds.json").write_text(json.dumps(ends_s))

    def start_controller(self, fl_ctx):
        pass

    def stop_controller(self, fl_ctx):
        pass
