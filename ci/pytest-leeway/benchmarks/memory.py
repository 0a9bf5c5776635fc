"""Peak memory and time of one comparison of two large arrays, beside NumPy's assert_allclose.

python benchmarks/memory.py
"""

import timeit
import tracemalloc
from contextlib import suppress

import numpy as np

from pytest_leeway import assert_close


def main() -> None:
    expected = np.random.default_rng(0).random(25_000_000, np.float32)
    print(f"two float32 arrays of {expected.nbytes / 1e6:.0f} MB each")
    for outcome, actual in (("passing", expected + 1e-7), ("failing", expected + 1)):
        for compare in (assert_close, np.testing.assert_allclose):

            def run(compare=compare, actual=actual):
                with suppress(AssertionError):
                    compare(actual, expected, rtol=1e-6, atol=1e-5)

            seconds = min(timeit.repeat(run, number=1, repeat=3))
            tracemalloc.start()
            run()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(f"{outcome} {compare.__name__:16}{peak / 1e6:8.1f} MB more{seconds:7.2f} s")


if __name__ == "__main__":
    main()
