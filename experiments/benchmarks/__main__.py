"""`python -m experiments.benchmarks [SECTION ...]` prints the tables of docs/performance.md.

Each section runs in a process of its own, on one core unless it is about cores.
"""

import os
import subprocess
import sys

SECTIONS = (
    *("studies", "growth", "opps", "solver", "peers", "interfaces", "scale", "versus"),
    *("workarounds", "h100", "accuracy"),
)

if unknown := set(sys.argv[1:]) - set(SECTIONS):
    sys.exit(f"Unknown section {unknown.pop()!r}. Choose from: {', '.join(SECTIONS)}.")
cores = os.sched_getaffinity(0)
for section in sys.argv[1:] or SECTIONS:
    os.sched_setaffinity(0, cores if section == "scale" else {min(cores)})
    subprocess.run([sys.executable, "-m", f"experiments.benchmarks.{section}"], check=True)
