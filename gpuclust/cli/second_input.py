"""A command's second set of rows: `dedup --against` and `neighbors --queries`."""

from gpuclust.cli.ids import Ids
from gpuclust.cli.inputs import Input


def open_like(
    source: Input, locations: list[str], columns: list[str] | None = None, id_column: str | None = None
) -> Input:
    """Rows that are read and scaled as `source`, with its columns and id where they have them, else with their own."""
    other = Input(
        locations,
        columns,
        id_column,
        find_id=source.find_id or source.id_column is not None,
        reading=source.shards.options,
        skip_invalid=source.skip_invalid,
        standardize=source.standardize,
    )
    other.scaling = source.scaling
    known = other.shards.columns
    # A table that has only some of the columns is refused, as another column must not stand in for a missing one.
    if not columns and source.features != [""] and any(name in known for name in source.features):
        other.columns = source.features
        other.is_in_fitted_order = True
    if id_column is None and source.id_column in known:
        other.all_ids = Ids(other.shards, source.id_column)
    return other
