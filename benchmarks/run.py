"""Time priorfit beside its peers: python benchmarks/run.py [SECTION ...]."""

import importlib
import os
import platform
import sys

SECTIONS = (
    "arrays",
    "formulas",
    "files",
    "groups",
    "inference",
    "processes",
    "pooling",
    "cluster",
    "bayes",
)

if __name__ == "__main__":
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    for section in sys.argv[1:] or SECTIONS:
        print(f"\n{section}")
        importlib.import_module(section).main()
