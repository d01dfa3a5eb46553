"""Work spread over this machine's cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain, islice
from typing import TypeVar

from priorfit.errors import PriorfitError

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # beyond this, memory bandwidth is the limit and buffers only add up
_alone = ContextVar("alone", default=False)


@contextmanager
def one_thread() -> Iterator[None]:
    """Start no threads inside this block, because the caller already is one of several."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def thread_count() -> int:
    """Return PRIORFIT_THREADS if it is set, or else the cores that this process may use."""
    if _alone.get():
        return 1
    if chosen := os.environ.get("PRIORFIT_THREADS"):
        if not chosen.isdecimal() or not int(chosen):
            raise PriorfitError(f"PRIORFIT_THREADS is {chosen!r}. Set it to 1 or more.")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield function(item) in order, taking items only slightly ahead of the results."""
    items = iter(items)
    first = list(islice(items, 2))
    threads = thread_count()
    if len(first) < 2 or threads == 1:
        yield from map(function, chain(first, items))
        return
    # The pool lives for one call, so a forked process never inherits dead threads.
    pool = ThreadPoolExecutor(threads, initializer=_alone.set, initargs=(True,))
    try:
        running: deque[Future[R]] = deque(pool.submit(function, item) for item in first)
        del first
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
