"""Calls from several threads and from forked workers."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from priorfit import fit, gp
from priorfit.numerics.parallel import serial_blas


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def work(seed):
    x, e = np.random.default_rng(seed).normal(size=(2, 700_000))
    rows = {"x": x, "g": np.arange(len(x)) % 50, "y": x + e}
    few = {name: column[:150] for name, column in rows.items()}
    return [
        fit("y ~ x + C(g)", rows, errors="HC1").mle.se["x"],
        fit("y ~ x + (1 | g)", rows).mle.se["x"],
        gp("y ~ x", few).map.sigma,
    ]


def in_child(seed):
    return work(seed), blas_threads()


def test_threads_agree_and_restore_blas():
    expected = list(map(work, range(4)))
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with ThreadPoolExecutor(4) as pool:
            assert_allclose(list(pool.map(work, range(4))), expected, rtol=1e-5)
        assert blas_threads() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_fork_in_the_middle_of_a_fit():
    expected, before = work(0), blas_threads()
    with serial_blas:
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool:
        found, threads = pool.apply_async(in_child, [0]).get(60)
    assert_allclose(found, expected, rtol=1e-5)
    assert threads == before
