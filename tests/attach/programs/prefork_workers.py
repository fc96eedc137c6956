"""Loads the model once and then forks, as `gunicorn --preload` does."""

import os
import signal
import sys
from pathlib import Path

from serving import answer, load

session = load()
print(answer(session, 0), flush=True)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
workers = []
for worker in range(3):
    if not (pid := os.fork()):
        Path(f"worker-{worker}.txt").write_text(str([answer(session, worker + each) for each in range(10)]))
        signal.sigwait([signal.SIGTERM])
        (os._exit if worker else sys.exit)(worker)
    workers.append(pid)
for pid in workers:
    os.kill(pid, signal.SIGTERM)
statuses = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in workers]
try:
    os.wait()
except ChildProcessError:
    print(statuses, "and no other children")
sys.exit(sum(statuses))
