"""Time priorfit beside its peers: python benchmarks/run.py [SECTION ...]."""

import importlib
import os
import platform
import sys

from timing import RATIOS

SECTIONS = (
    "arrays",
    "formulas",
    "doors",
    "files",
    "groups",
    "inference",
    "pooling",
    "processes",
    "cluster",
    "bayes",
)

if __name__ == "__main__":
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for section in sys.argv[1:] or SECTIONS:
        print(f"\n{section}")
        importlib.import_module(section).main()
    print("\nThe fastest peer's time over ours, worst first")
    for case, ratio in sorted(RATIOS.items(), key=lambda item: item[1]):
        print(f"{ratio:>7.1f}x  {case}")
