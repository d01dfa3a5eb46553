"""Timing, and checking that the contestants agree."""

import subprocess
import sys
import time
import tracemalloc

import numpy as np

RATIOS = {}  # the fastest peer's time over ours, by case


def best(work, repeats=7, budget=3.0):
    """Return the shortest time of several runs after a first one, and the result."""
    time.sleep(0.3)  # lets the previous contestant's threads stop spinning
    result, times = work(), []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times), result


def once(work, quick):
    """Return the time and the result of one run, or of the best of several if it is quick."""
    if quick:
        return best(work, 5)
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def extra_memory(work):
    """Return the most MB that NumPy and Python hold at once during the work."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def line(case, seconds, work, others="", ratio=None):
    print(
        f"{case:<44}{1e3 * seconds:>10,.2f} ms {extra_memory(work):>5,.0f} MB  {others}", flush=True
    )
    if ratio:
        RATIOS[case] = ratio


def alone(case, work, repeats=7):
    line(case, best(work, repeats)[0], work)


def race(case, ours, peers, repeats=7):
    """Print our time and each peer's, with the ratio. Every contestant returns its estimates."""
    own, expected = best(ours, repeats)
    results = []
    for name, work in peers.items():
        seconds, found = best(work, repeats)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6, err_msg=name)
        results.append((seconds, f"{name} {1e3 * seconds:,.4g} ms ({seconds / own:.1f}x)"))
    others = "; ".join(text for _, text in sorted(results))
    line(case, own, ours, others, min(results)[0] / own)


def with_errors(fit):
    """Return the coefficients, after computing their standard errors too."""
    assert np.isfinite(fit.mle.se.to_numpy()).all()
    return fit.mle.coef.to_numpy()


def command(*words):
    """Run the priorfit command, and return its seconds and its peak memory in MB (Linux)."""
    script = (
        "import atexit, sys; from priorfit.cli.main import main\n"
        "peak = lambda: open('/proc/self/status').read().split('VmHWM:')[1].split()[0]\n"
        "atexit.register(lambda: print(peak(), file=sys.stderr)); main()"
    )
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, words)], capture_output=True, check=True
    )
    return time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024
