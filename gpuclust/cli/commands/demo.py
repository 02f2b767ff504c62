"""`gpuclust demo`."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, Overwrite, Quiet, Seed

DIGITS = 10


@command("demo")
def demo(
    folder: Annotated[
        Path | None, Option("-o", "--output", "--out", metavar="OUT", help="Keep the input and the results here.")
    ] = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Run k-means from file to labels on 1,797 handwritten digits.

    They are the UCI set by Alpaydin and Kaynak that comes with scikit-learn.
    """
    from gpuclust.cli.fitting import FitJob
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output

    with nullcontext(folder) if folder else TemporaryDirectory(prefix="gpuclust-demo-") as place:
        path = Path(place) / "digits.parquet"
        _write_digits(path)
        model, source = gpuclust.KMeans(DIGITS), Input([str(path)], None, "id")
        with Output(place, "kmeans", source, fits=True, overwrite=overwrite) as out:
            summary = FitJob(model, source, out, seed=seed, device=device, quiet=quiet).run()
        table = _commonest_digits(model.labels_.tolist(), source.column("digit").to_pylist())
    *findings, where = summary.splitlines()
    where = where if folder else "Add -o OUT to keep the files."
    next_step = "On your own file: gpuclust kmeans embeddings.parquet -k 100 --id id -o OUT"
    return "\n".join([*findings, "", *table, "", where, next_step])


def _write_digits(path: Path) -> None:
    import pyarrow.parquet as pq
    from sklearn.datasets import load_digits

    from gpuclust.atomic import atomic_write
    from gpuclust.io.write_tables import as_table

    pixels, digits = load_digits(return_X_y=True)
    ids = [f"image-{row:04}" for row in range(len(pixels))]
    table = as_table({"id": ids, "digit": digits, "pixels": pixels.astype("float32")})
    if path.exists():
        if not pq.ParquetFile(path).read().equals(table):
            raise ValueError(f"{path} is not the demo's own file; move it, or choose another folder for -o.")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        pq.write_table(table, file)


def _commonest_digits(labels: list[int], digits: list[int]) -> list[str]:
    lines = ["cluster  images  commonest digit  its share"]
    for cluster in sorted(set(labels)):
        members = [digit for label, digit in zip(labels, digits, strict=True) if label == cluster]
        top = max(range(DIGITS), key=members.count)
        lines.append(f"{cluster:7}  {len(members):6}  {top:15}  {members.count(top) / len(members):9.0%}")
    return lines
