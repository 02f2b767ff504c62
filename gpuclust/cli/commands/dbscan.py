"""`gpuclust dbscan`, and `gpuclust k-distances` for choosing its eps."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import gpuclust
from gpuclust.cli.mechanism import command, estimator_command
from gpuclust.cli.options import EARTH_RADIUS_METRES, Device, Metric, Power, Quiet, parse_distance

if TYPE_CHECKING:
    from gpuclust.cli.inputs import Input

CORE_PERCENTS = (10, 25, 50, 75, 90, 95, 99)
MinSamples = Annotated[int, Option(min=1, help="The rows within --eps, itself included, that make a row core.")]


def _job(model: Any, **shared: Any) -> Any:
    from gpuclust.cli.dbscan_job import DbscanJob

    return DbscanJob(model, **shared)


@estimator_command("dbscan", weights=True, job=_job)
def dbscan(
    eps: Annotated[
        str | None,
        Option(
            metavar="DISTANCE",
            help="The radius of a neighbourhood; under haversine, such as 500m. [default: estimated]",
        ),
    ] = None,
    min_samples: MinSamples = 5,
    metric: Metric = "euclidean",
    p: Power = None,
) -> Any:
    """DBSCAN: clusters of any shape and one density, with the rest as noise."""
    model = gpuclust.DBSCAN(min_samples=min_samples, metric=metric, p=p)
    return model if eps is None else model.set_params(eps=parse_distance(eps, metric))


@command("k-distances")
def k_distances(
    source: "Input",
    min_samples: MinSamples = 5,
    metric: Metric = "euclidean",
    p: Power = None,
    device: Device = "auto",
    quiet: Quiet = False,
) -> str:
    """Choose DBSCAN's --eps: the radii at which given shares of the rows are core."""
    import numpy as np

    distances = gpuclust.k_distances(source.rows(metric), min_samples, metric, p=p, device=device, verbose=not quiet)
    scale, unit = (EARTH_RADIUS_METRES, "m") if metric == "haversine" else (1, "")
    radii = np.percentile(distances, CORE_PERCENTS, method="inverted_cdf") * scale
    lines = [f"{percent:8}%  {radius:.6g}{unit}" for percent, radius in zip(CORE_PERCENTS, radii, strict=True)]
    return "\n".join(["core rows  --eps", *lines])
