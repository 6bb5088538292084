"""Running independent searches side by side.

Each is thousands of short NumPy calls, so threads would only queue for the interpreter's lock.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from rbfpso.errors import RbfpsoError
from rbfpso.methods.contract import Progress

Result = TypeVar("Result")


def run_all(
    tasks: Sequence[Callable[[], Result]], jobs: int | None, progress: Progress
) -> list[Result]:
    """The tasks' results, in order. They must not depend on where a task runs."""
    jobs, results = min(jobs or cpu_count(), len(tasks)), []
    progress(0.0)
    try:
        with closing(_results(tasks, jobs)) as stream:
            for result in stream:
                results.append(result)
                progress(len(results) / len(tasks))
    except BrokenExecutor:
        raise RbfpsoError(
            "a worker process was killed, perhaps for lack of memory; --jobs 1 needs the least"
        ) from None
    return results


def _results(tasks: Sequence[Callable[[], Result]], jobs: int) -> Generator[Result, None, None]:
    """Fork where that is safe: joblib's own workers spend half a second on imports."""
    if jobs <= 1 or not _can_fork():
        parallel = Parallel(max(jobs, 1), batch_size=1, return_as="generator")
        yield from parallel(map(delayed(_run), tasks))
        return
    try:
        pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _start_worker)
    except (OSError, NotImplementedError):  # a locked-down container may have no semaphores
        yield from map(_run, tasks)
        return
    others = set(multiprocessing.active_children())
    try:
        for future in [pool.submit(_run, task) for task in tasks]:
            yield future.result()
    finally:  # after Ctrl-C or an error, the tasks in hand are not waited for
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        pool.shutdown()


def _can_fork() -> bool:
    """A child inherits the locks that other threads hold, so there must be no other thread.

    The system is asked, since Python does not know of the threads that libraries start.
    """
    threads = Path("/proc/self/task")
    if not (sys.platform == "linux" and threads.is_dir()) or multiprocessing.parent_process():
        return False
    return len(list(threads.iterdir())) == 1


def _run(task: Callable[[], Result]) -> Result:
    with threadpool_limits(1):  # as in the parent, so that sums round alike
        return task()


def _start_worker() -> None:
    """Ctrl-C is for the parent; and a worker ends with it, however that ends."""

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
