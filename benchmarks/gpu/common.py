"""Inputs, timing and reporting for the GPU benchmarks."""

import argparse
import os
import re
import statistics
import sys
import time
import traceback
from pathlib import Path

import cupy
import numpy as np

from benchmarks.real_sets import load


def embeddings(n, d, topics, spread=1.0, decay=0.3):
    """Float32 rows on the GPU around `topics` centres of uneven popularity, or none. Variance decays by column."""
    random = cupy.random.default_rng(0)
    rows = random.standard_normal((n, d), dtype=np.float32)
    rows *= spread
    if topics:
        rows += random.standard_normal((topics, d), dtype=np.float32)[(topics * random.random(n) ** 2).astype(int)]
    rows *= cupy.arange(1, d + 1, dtype=np.float32) ** -decay
    return rows


def real_embeddings(path=None):
    """Rows on the host: those of a .npy file, or else the glosses."""
    return np.load(path) if path else load("glosses")


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="run only the jobs whose names match")
    parser.add_argument("--rows", type=Path, help="a .npy file of real embeddings, in place of the glosses")
    parser.add_argument("--emeans", default="", help="for the peers, a copy of the folder faiss/contrib/e_means")
    parser.add_argument("--failed", type=int, default=-1, help=argparse.SUPPRESS)  # the number of the job that did
    return parser


def timed(work, repeats=3):
    """The median seconds of warm calls, each to the end of its work on the GPU, and the last result."""
    times = []
    for _ in range(1 + repeats):
        cupy.cuda.Device().synchronize()
        start = time.perf_counter()
        result = work()
        cupy.cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), result


def show(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in cells), "|", flush=True)


def run_jobs(jobs, given):
    """Run the jobs whose names match. One that fails is reported, and the rest go on. Returns the exit status."""
    failed = given.failed >= 0
    for number, (name, job) in enumerate(jobs.items()):
        if number > given.failed and re.search(given.pattern, name):
            try:
                free_cached_memory()
                job(name)
            except Exception:
                failed = True
                print(name, traceback.format_exc(), flush=True)
                if not gpu_works():
                    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:], f"--failed={number}"])
    return int(failed)


def free_cached_memory():
    """CuPy and PyTorch each keep freed blocks, which the other cannot use."""
    cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def gpu_works():
    """After a kernel's illegal access, every CUDA call of the process fails."""
    try:
        cupy.cuda.Device().synchronize()
    except RuntimeError:
        return False
    return True
