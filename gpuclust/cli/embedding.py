"""The table of a map, which `gpuclust umap` and `gpuclust predict` write."""

from typing import Any

import numpy as np

from gpuclust.cli.output import Output

EMBEDDING = "embedding.parquet"


def write_embedding(model: Any, embedding: np.ndarray, out: Output) -> str:
    """Write each row's place on the map of a UMAP `model`, and return the summary."""
    n, n_components = embedding.shape
    names = "xyz"[:n_components] if n_components <= 3 else model.get_feature_names_out()
    with out.timing("write"):
        out.write_rows(EMBEDDING, dict(zip(names, np.ascontiguousarray(embedding.T), strict=True)))
    device, timings = out.record.setdefault("device", model.device_), out.record["timings"]
    parameters = {name: value for name, value in model.get_params().items() if not isinstance(value, np.ndarray)}
    out.record.update(estimator="UMAP", parameters=parameters)
    seconds = timings.get("fit", timings.get("predict"))
    return (
        f"UMAP on {n:,} x {model.n_features_in_:,} ({device}, {seconds:.2f} s): a map in {n_components}-D.\n"
        f"Results are in {out.folder}."
    )


def place_rows(model: Any, rows: Any, out: Output) -> str:
    """`gpuclust predict` for a UMAP `model`."""
    out.reserve(EMBEDDING)
    with out.timing("predict"):
        embedding = np.asarray(model.transform(rows))
    return write_embedding(model, embedding, out)
