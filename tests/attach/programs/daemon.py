"""Detaches, closes every descriptor, and opens files of its own under the freed numbers."""

import os
import time
from pathlib import Path

from serving import answer, load

home, session = Path.cwd(), load()
answers = [answer(session, each) for each in range(5)]
if os.fork():
    os.wait()
    # The test's pipes end only with the daemon, but `record` ends with this process.
    while not (home / "finished").exists():
        time.sleep(0.01)
    raise SystemExit
os.setsid()
if os.fork():
    os._exit(0)
os.chdir("/")
answers += [answer(session, each) for each in range(5)]
os.closerange(3, 4096)
logs = [(home / f"log-{each}.txt").open("w") for each in range(20)]
for number, log in enumerate(logs):
    print(answers, answer(session, number), file=log, flush=True)
    time.sleep(0.02)
for log in logs:
    print("still open", file=log, flush=True)
(home / "finished").touch()
