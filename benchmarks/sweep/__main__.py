"""Time every method beside its fastest peer, through Python and the command line, on inputs drawn at random.

python -m benchmarks.sweep [--seed 0] [--cases 4] [--rows N,N,...] [METHOD or FAMILY ...]
"""

import argparse
import statistics
import tempfile
import time
import warnings
import zlib
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse

from benchmarks.conftest import check_thread_pools
from benchmarks.sweep import curation, density, distances, embeddings, kmeans, prototypes, trees, validity  # noqa: F401
from benchmarks.sweep.inputs import DTYPES, KINDS, make_rows
from benchmarks.sweep.job import METHODS
from gpuclust.cli.main import main

# Quicker peers than this are timed but not ranked.
NOTICEABLE_SECONDS = 0.1
MAX_VALUES = 1.3e8
WAYS = ("Python", "the command line")


class Result(NamedTuple):
    ratio: float
    peer_seconds: float
    family: str
    way: str
    line: str


def draw_cases(name, count, seed):
    """(kind, n, d, dtype, k), with the widths, dtypes and kinds each dealt in turn. One case in four is small."""
    method, random = METHODS[name], np.random.default_rng([seed, zlib.crc32(name.encode())])
    decks = [np.resize(random.permutation(deck), count).tolist() for deck in (KINDS, method.widths, DTYPES)]
    for number, (kind, d, dtype) in enumerate(zip(*decks, strict=True)):
        k = int(random.choice([k for k in method.ks if method.largest(d, k) >= 4 * k]))
        fraction = random.uniform(0.02, 0.1) if number % 4 == 3 else random.uniform(0.4, 1)
        yield kind, max(1000, 4 * k, int(fraction * method.largest(d, k))), d, dtype, k


def cases_of_sizes(name, sizes, seed):
    """One kind of input at each size, which shows how time grows. It is as wide as MAX_VALUES allows."""
    method, (kind, _, d, dtype, k) = METHODS[name], next(draw_cases(name, 1, seed))
    d = max((width for width in method.widths if width <= min(d, MAX_VALUES / max(sizes))), default=method.widths[0])
    k = min(k, max((fewer for fewer in method.ks if 4 * fewer <= min(sizes)), default=method.ks[0]))
    return [(kind, n, d, dtype, k) for n in sizes]


def seconds_of(job, compiles):
    """The least time of up to three calls, and the result. A job that `compiles` is called twice at least."""
    times = []
    while len(times) < 3 and sum(times[1:]) < 0.3:
        result = None  # Else the next result needs pages that were never touched, which are slow in a virtual machine.
        time.sleep(0.1)
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
        if times[0] > 1 and not compiles:
            break
    return min(times), result


def write_input(rows, column, stem):
    """The file's path, and the function with which a peer would load it."""
    if scipy.sparse.issparse(rows):
        scipy.sparse.save_npz(path := stem.with_suffix(".npz"), rows, compressed=False)
        return path, scipy.sparse.load_npz
    if column is None:
        np.save(path := stem.with_suffix(".npy"), rows)
        return path, np.load
    vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
    pq.write_table(pa.table({"rows": vectors, "class": column}), path := stem.with_suffix(".parquet"))
    return path, pq.read_table


def time_command(job, X, folder):
    """The seconds of the command, in this process, and those of just loading its input, which a peer must do too.

    Unless a command says where {X}, the folder {run} of `job.before` and {out} go, it gets the input and -o.
    """
    inputs = {"X": X, **(job.files or {})}
    written = {name: write_input(rows, job.column, folder / name) for name, rows in inputs.items()}
    paths = {name: path for name, (path, _) in written.items()}

    def call(command, out):
        spelt = command if "{" in command else command + " {X} -o {out}"
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()) as messages:
            status = main([word.format(**paths, run=folder / "run", out=folder / out) for word in spelt.split()])
        assert status == 0, messages.getvalue()

    if job.before:
        call(job.before, "run")
    loading, _ = seconds_of(lambda: [load(path) for path, load in written.values()], compiles=False)
    return seconds_of(lambda: call(job.command, "out"), compiles=True)[0], loading


def run_case(name, kind, n, d, dtype, k, seed):
    X, family = make_rows(kind, n, d, dtype, np.random.default_rng([seed, n])), METHODS[name].family
    job, timed = METHODS[name].job(X, k), {}
    in_python, ours = seconds_of(job.ours, compiles=True)
    for peer_name, peer in job.peers.items():
        try:
            # These peers are warmed up, but a small input of another shape may still reach code that compiles.
            compiles = peer_name == "fast_hdbscan" or (family == "embeddings" and n <= 20_000)
            timed[peer_name] = seconds_of(peer, compiles)
        except ValueError as error:
            print(f"{peer_name} fails: {str(error)[:80]}")
    peer_name, (alone, theirs) = min(timed.items(), key=lambda entry: entry[1][0], default=("", (0, None)))
    case = f"{kind} {n} x {d} {dtype}" + f", k={k}" * bool(k) + f" {job.setting}".rstrip()

    def result(way, title, seconds, loading, quality):
        line, peer_seconds = f"{title}, {case} | {seconds:.3g}", alone and alone + loading
        if timed:
            line += f" | {peer_name} | {peer_seconds:.3g} | {peer_seconds / seconds:.2f}x | {quality}"
        return Result(peer_seconds / seconds, peer_seconds, family, way, line)

    yield result(WAYS[0], name, in_python, 0, timed and job.quality(ours, theirs))
    if job.command:
        with tempfile.TemporaryDirectory() as folder:
            yield result(WAYS[1], f"$ {name}", *time_command(job, X, Path(folder)), "")


def summarise(results, way):
    ranked = sorted(result for result in results if result.peer_seconds > NOTICEABLE_SECONDS)
    print(f"\nThe worst of the {len(ranked)} cases through {way} that take the peer over {NOTICEABLE_SECONDS} s:")
    print(*(result.line for result in ranked[:15]), sep="\n", end="\n\n")
    families = defaultdict(list)
    for result in results:
        if result.peer_seconds:
            families[result.family].append(result.ratio)
    for family, ratios in families.items():
        print(f"{family}: {len(ratios)} cases, geometric mean {statistics.geometric_mean(ratios):.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help=", ".join(METHODS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=4, help="for each method")
    parser.add_argument("--rows", help="sizes with commas between them, in place of drawn ones")
    given, results = parser.parse_args(), []
    check_thread_pools()
    warnings.simplefilter("ignore")
    print("Job | gpuclust, s | Peer | Peer, s | Speed-up | Quality")
    if unknown := set(given.methods) - {*METHODS, *(method.family for method in METHODS.values())}:
        parser.error(f"no such method or family: {', '.join(sorted(unknown))}")
    sizes = given.rows and [int(float(size)) for size in given.rows.split(",")]
    for name, method in METHODS.items():
        if given.methods and not {name, method.family} & set(given.methods):
            continue
        for case in cases_of_sizes(name, sizes, given.seed) if sizes else draw_cases(name, given.cases, given.seed):
            for result in run_case(name, *case, given.seed):
                results.append(result)
                print(result.line, flush=True)
    for way in WAYS:
        summarise([result for result in results if result.way == way], way)
