"""`gpuclust predict`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Argument

from gpuclust.cli.mechanism import command
from gpuclust.cli.options import Device, LabelsFormat, Quiet, Scheduler

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input
    from gpuclust.cli.output import Output


@command("predict")
def predict(
    model: Annotated[str, Argument(metavar="MODEL", help="A model.npz, or the folder of a run.")],
    source: Input,
    out: Output,
    labels_format: LabelsFormat = "parquet",
    device: Device = "auto",
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> str:
    """Label new rows with a fitted model.

    The columns and the id are those of the fit, found by name, unless --column or --id says otherwise. Rows are
    standardized as the fit's were.
    """
    from gpuclust.cli import prediction

    return prediction.predict(model, source, out, labels_format, device, quiet)
