"""All the GPU benchmarks: python -m benchmarks.gpu [PATTERN] [--rows FILE.npy]

Every method beside the CPU, each job's routes against each other, and then the peers, if they are installed.
"""

import subprocess
import sys
from importlib.util import find_spec

from benchmarks.gpu.common import arguments

arguments(__doc__).parse_args()
parts = ["methods", "routes"]
if find_spec("torch") and find_spec("flashlib"):
    parts.append("peers")
else:
    print("The peers are left out: they need torch and flashlib.", file=sys.stderr)
# A process for each, so that one's memory pool does not crowd the next.
statuses = [subprocess.call([sys.executable, "-m", f"benchmarks.gpu.{part}", *sys.argv[1:]]) for part in parts]
sys.exit(int(any(statuses)))
