"""How an estimator in a model file of an earlier format becomes one of the current format.

To rename, remove or reshape saved state, add a step to `MIGRATIONS`. A released step never changes.
"""

from collections.abc import Callable

from gpuclust.persistence.state import Record

# Format 1 (gpuclust 0.2.0) stored private attributes under their own names. These are their names in format 2.
RENAMED_IN_2 = {
    "Birch": {"_tree": "tree"},
    "Cobweb": {
        "_codes": "value_codes",
        "_tree": "tree",
        "_groups": "cluster_nodes",
        "_flat": "flat_tree",
        "_labels_of": "cluster_labels",
    },
    "DENCLUE": {"_rows": "rows"},
    "GaussianMixture": {"_trained_type": "covariance_type"},
    "HDBSCAN": {
        "_rows": "rows",
        "_min_samples": "min_samples",
        "_levels": "row_lambdas",
        "_entries": "min_lambdas",
        "_peaks": "max_lambdas",
    },
    "KMeans": {"_mass": "cluster_weights"},
    "OPTICS": {"_rows": "rows", "_min_samples": "min_samples", "_reaches": "max_reachabilities"},
    "STING": {"_keys": "cell_keys", "_levels": "levels", "_cell_labels": "cell_labels"},
    "WaveCluster": {"_resolutions": "resolutions"},
}
# These searched exactly, and did not yet record a recall.
EXACT_IN_1 = ("AgglomerativeClustering", "Chameleon", "HDBSCAN", "OPTICS", "SpectralClustering")


def _split_attributes(record: Record) -> Record:
    """Format 1 had one dict of all attributes: parameters, fitted state and the command line's columns."""
    attributes = dict(record.state)
    input_schema = attributes.pop("_command_line", {})
    names = {"_sklearn_output_config": "output_config", **RENAMED_IN_2.get(record.class_name, {})}
    parameters = {name: value for name, value in attributes.items() if "_" not in (name[0], name[-1])}
    state = {names.get(name, name): value for name, value in attributes.items() if name not in parameters}
    if record.class_name in EXACT_IN_1 and "labels_" in state:
        state["recall_"] = 1.0
    return Record(record.class_name, parameters, state, input_schema)


# MIGRATIONS[v] takes a record of format v to format v + 1.
MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: _split_attributes}
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(record: Record, version: int) -> Record:
    for step in range(version, FORMAT_VERSION):
        record = MIGRATIONS[step](record)
    return record
