"""Work spread over this machine's cores, and its parts combined as a balanced tree."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cached_property, reduce
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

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


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside, then restores what it found.

    OpenBLAS's threads spin for a long time after each call, which halves the speed of ours.
    """

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.limiter: Any = None

    @cached_property
    def libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.limiter = self.libraries.limit(limits=1)
            self.users += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.limiter.restore_original_limits()

    def after_fork(self) -> None:
        """The threads that were inside, and any that held the lock, do not exist in a child."""
        if self.users:
            self.limiter.restore_original_limits()
        self.lock, self.users = threading.Lock(), 0


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.after_fork)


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
    with serial_blas, ExitStack() as stack:
        stack.callback(pool.shutdown, cancel_futures=True)
        running: deque[Future[R]] = deque(pool.submit(function, item) for item in first)
        del first
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def fold(combine: Callable[[T, T], T], parts: Iterable[T]) -> T:
    """Combine one or more parts in order, pairing equals as a binary counter does.

    Only log2(count) parts are alive at once, and rounding errors grow with that depth.
    """
    stack: list[T] = []
    for count, part in enumerate(parts, start=1):
        stack.append(part)
        for _ in range((count & -count).bit_length() - 1):
            later = stack.pop()
            stack[-1] = combine(stack[-1], later)
    return reduce(combine, stack)
