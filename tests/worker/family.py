"""A task that starts other processes."""

import json

from tests.worker.rig import until

# A child, and a daemon that left the session. It prints their pids, its own and its parent's.
FAMILY = """
    import json, subprocess
    @component("family")
    def family(ctx, then: str = "time.sleep(120)", stubborn: bool = True):
        if stubborn:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "120"])
        daemon = subprocess.check_output("sleep 120 >/dev/null & echo $!", shell=True, start_new_session=True)
        print(json.dumps([child.pid, int(daemon), os.getpid(), os.getppid()]))
        exec(then)
"""


def start_family(rig, **parameters):
    rig.install("family.py", FAMILY)
    key = rig.start("family", parameters)
    *pids, fork_server = json.loads(until(lambda: rig.log(key).endswith("\n") and rig.log(key)))
    return key, pids, fork_server
