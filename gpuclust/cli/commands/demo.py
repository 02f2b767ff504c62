"""`gpuclust demo`."""

import os
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, Overwrite, Quiet, Seed

FOLDER = "gpuclust-demo"
WORDS = ("zeros", "ones", "twos", "threes", "fours", "fives", "sixes", "sevens", "eights", "nines")


@command("demo")
def demo(
    folder: Annotated[
        str | None, Option("-o", "--output", "--out", metavar="OUT", help=f"A local folder. [default: {FOLDER}]")
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Run `auto` from file to report on the pixels of 1,797 handwritten digits.

    They are the UCI set by Alpaydin and Kaynak that comes with scikit-learn. Each gets a caption, made from its
    true digit and its strokes, from which the clusters are named.
    """
    from gpuclust.cli.auto_job import REPORT, AutoJob
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output

    folder = folder or (FOLDER if os.access(".", os.W_OK) else tempfile.mkdtemp(prefix=f"{FOLDER}-"))
    if "://" in folder:
        raise ValueError(f"The demo's folder must be on a local disk, not at {folder}.")
    place = Path(folder).expanduser()
    _write_digits(path := place / "digits.parquet")
    model, source = gpuclust.AutoCluster(), Input([str(path)], None, "id")
    source.use_texts("caption", None)
    with Output(place, "auto", source, fits=True, overwrite=overwrite) as out:
        summary = AutoJob(model, source, out, seed=seed, device=device, quiet=quiet).run()
    table = _commonest_digits(model.labels_.tolist(), source.column("digit").to_pylist())
    where = f"Open the report in a browser: {(place / REPORT).resolve()}"
    next_step = "On your own file: gpuclust auto embeddings.parquet --text COLUMN -o OUT"
    return "\n".join([summary.splitlines()[0], "", *table, "", where, next_step])


def _write_digits(path: Path) -> None:
    import pyarrow.parquet as pq
    from sklearn.datasets import load_digits

    from gpuclust.atomic import atomic_write
    from gpuclust.io.write_tables import as_table

    pixels, digits = load_digits(return_X_y=True)
    ids = [f"image-{row:04}" for row in range(len(pixels))]
    table = as_table(
        {"id": ids, "digit": digits, "pixels": pixels.astype("float32"), "caption": _captions(pixels, digits)}
    )
    if path.exists():
        found = pq.ParquetFile(path).read()
        if found.equals(table):
            return
        if not found.equals(table.drop_columns("caption")):  # as 0.2.0 wrote it
            raise ValueError(f"{path} is not the demo's own file; move it, or choose another folder for -o.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        pq.write_table(table, file)


def _captions(pixels: Any, digits: Any) -> list[str]:
    """Such as "sevens, bold, slanted": the digit, and whether the image has unusually much or little ink or slant."""
    import numpy as np

    ink = pixels.sum(axis=1)
    down, across = np.divmod(np.arange(64), 8)
    slant = (pixels @ down) * (pixels @ across) / ink**2 - pixels @ (down * across) / ink

    def extremes(values: Any, low: str, high: str) -> Any:
        least, most = np.quantile(values, [0.15, 0.85])
        return np.select([values < least, values > most], [low, high], "")

    parts = np.array(WORDS)[digits], extremes(ink, "thin", "bold"), extremes(slant, "backslanted", "slanted")
    return [", ".join(filter(None, words)) for words in zip(*parts, strict=True)]


def _commonest_digits(labels: list[int], digits: list[int]) -> list[str]:
    lines = ["cluster  images  commonest digit  its share"]
    for cluster in sorted(set(labels)):
        members = [digit for label, digit in zip(labels, digits, strict=True) if label == cluster]
        top = max(range(len(WORDS)), key=members.count)
        lines.append(f"{cluster:7}  {len(members):6}  {top:15}  {members.count(top) / len(members):9.0%}")
    return lines
