"""Workers give their results in order, and neither side is left waiting when the other dies."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")

PREAMBLE = """
import os, signal, sys, threading, time
os.environ.update(OPENBLAS_NUM_THREADS="1", JE_ARROW_MALLOC_CONF="background_thread:false")
from functools import partial
from rbfpso.errors import RbfpsoError
from rbfpso.methods.parallel import run_all
def run(*tasks):
    try:
        print(run_all(tasks, 2, lambda share: None))
    except (RbfpsoError, KeyboardInterrupt, ZeroDivisionError) as error:
        print(type(error).__name__, *error.args)
long = partial(time.sleep, 600)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits none
"""
NO_FORK = "threading.Thread(target=long, daemon=True).start()\n"


def script(code):
    """It returns once every process that holds the output has ended, workers included."""
    command = [sys.executable, "-c", PREAMBLE + code]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("start", ["", NO_FORK], ids=["fork", "joblib"])
def test_a_killed_worker_gives_one_line(start):
    done = script(start + "run(long, partial(signal.raise_signal, signal.SIGKILL), long)")
    assert done.stdout.startswith("RbfpsoError a worker process was killed")
    assert done.stderr == ""


def test_results_keep_their_order_and_errors_their_kind():
    done = script(
        "run(partial(time.sleep, 0.2), *(partial(abs, -k) for k in range(3)))\n"
        "run(partial(divmod, 1, 0), long)\n"
        "run(partial(os.kill, os.getpid(), signal.SIGINT), long)"
    )
    kinds = [line.split(" ")[0] for line in done.stdout.splitlines()[1:]]
    assert done.stdout.startswith("[None, 0, 1, 2]")
    assert (kinds, done.stderr) == (["ZeroDivisionError", "KeyboardInterrupt"], "")


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_workers_end_with_a_killed_parent():
    done = script("run(long, partial(os.kill, os.getpid(), signal.SIGKILL), long)")
    assert done.returncode == -signal.SIGKILL


def test_it_runs_where_there_are_no_semaphores():
    done = script("sys.modules['multiprocessing.synchronize'] = None; run(int, float)")
    assert (done.stdout, done.stderr) == ("[0, 0.0]\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_it_forks_only_while_no_thread_runs_even_one_unknown_to_python():
    done = script(
        "import _thread\n"
        "count = lambda: print(len(os.listdir('/proc/self/task')), flush=True)\n"
        "os.register_at_fork(before=count)\n"
        "run(int, float)\n"
        "_thread.start_new_thread(long, ())\n"
        "run(int, float)"
    )
    assert done.stdout.splitlines() == ["1", "1", "[0, 0.0]", "[0, 0.0]"]
