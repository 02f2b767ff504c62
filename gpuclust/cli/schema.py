"""How a fit read its input. It is saved as the model's `input_schema`, so that new files are read in the same way."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuclust.cli.ids import Ids
from gpuclust.cli.inputs import Input
from gpuclust.cli.scaling import Scaling


def schema_of(source: Input) -> dict[str, Any]:
    shards = source.shards
    # The numbers that name the columns of a table without a header hold only for a table of the same width.
    numbered = {"count": len(shards.columns), "columns": source.features, "id_column": source.id_column}
    return {
        "columns": source.features if shards.has_names or source.categorical else None,
        "id_column": source.id_column if shards.has_names else None,
        "numbered": None if shards.has_names else numbered,
        "text_column": source.texts.column if source.texts and source.texts.file is None else None,
        "categorical": source.categorical,
        "encoder": source.encoder,
        "standardization": source.scaling and source.scaling._asdict(),
    }


def rows_as_fitted(source: Input, schema: Mapping[str, Any], metric: Any) -> Any:
    """The rows of `source` with the fit's id and columns, in radians, standardized or encoded if the fit's were."""
    shards, numbered = source.shards, schema.get("numbered")
    if numbered and not shards.has_names and numbered["count"] == len(shards.columns):
        schema = {**schema, **numbered}
    if source.find_id and (name := schema.get("id_column")) is not None and name in shards.columns:
        source.all_ids = Ids(shards, name)
        if source.texts:
            source.texts.require_aligned(source.all_ids)
    names = schema.get("columns")
    if source.columns is None and names:
        # One embedding column may go by another name, but separate columns must not be matched by position.
        present = all(name in shards.columns for name in names)
        if present or (len(names) > 1 and shards.has_names):
            source.columns = names
            source.is_in_fitted_order = True
    source.check_scales = False
    if standardization := schema.get("standardization"):
        source.standardize = True
        source.scaling = Scaling(np.asarray(standardization["mean"]), np.asarray(standardization["scale"]))
    elif source.standardize:
        raise ValueError("The model was fitted without --standardize, so new rows cannot be standardized for it.")
    if not schema.get("categorical"):
        return source.rows(metric)
    table, _ = source.mixed_rows(schema["categorical"])
    source.encoder = schema.get("encoder")
    return table if source.encoder is None else source.encoder.transform(table)
