"""All the GPU benchmarks, in under 10 minutes: python -m benchmarks.gpu [PATTERN] [--rows FILE.npy]

The targets, the peers if they are installed, each job's routes against each other, and every method beside the CPU.
Build the glosses beforehand, or give --rows: that takes minutes and the network, and is outside the limit.
"""

import subprocess
import sys
import time
from importlib.util import find_spec

from benchmarks.gpu.common import arguments, real_embeddings
from gpuclust.backend import get_backend

# The second by which each part is stopped, so that one that hangs or compiles for long leaves time for the others.
DEADLINES = {"targets": 150, "peers": 390, "routes": 470, "methods": 590}


def main(words):
    given, parts = arguments(__doc__).parse_args(words), dict(DEADLINES)
    get_backend("cuda")
    if not (find_spec("torch") and find_spec("flashlib")):
        print("The peers, and the targets of k-means and DBSCAN with them, are left out: they need torch and flashlib.")
        del parts["peers"]
    real_embeddings(given.rows)
    start, failed = time.monotonic(), False
    for part, deadline in parts.items():
        print(f"\n## {part}, from {time.monotonic() - start:.0f} s\n", flush=True)
        # A process for each, so that one's memory pool does not crowd the next.
        command = [sys.executable, "-m", f"benchmarks.gpu.{part}", *words]
        try:
            failed |= bool(subprocess.call(command, timeout=start + deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            failed = True
            print(f"Out of time. For the other jobs, run: python -m benchmarks.gpu.{part} PATTERN", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
