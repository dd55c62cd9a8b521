"""pool.py DIR markers|open|killed

The workers of a Pool, which ends them with SIGTERM, leave files in DIR.
"""

import multiprocessing
import os
import signal
import sys

directory, how = sys.argv[1:]
kept = []


def work(number):
    file = open(f"{directory}/{number}", "w")  # noqa: SIM115
    if how == "markers":
        return file.close()
    print(number, file=file, flush=True)
    kept.append(file)


def die():
    work("killed")
    os.kill(os.getpid(), signal.SIGKILL)


context = multiprocessing.get_context("fork")
with context.Pool(4) as pool:
    pool.map(work, range(8), chunksize=1)
if how == "killed":
    helper = context.Process(target=die)
    helper.start()
    helper.join()
