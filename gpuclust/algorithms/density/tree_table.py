"""HDBSCAN's trees in the forms of the hdbscan package and of scikit-learn."""

from typing import Any, NamedTuple

import numpy as np

import gpuclust
from gpuclust.algorithms.density.condensed_tree import CondensedTree

COLUMNS = [("parent", np.intp), ("child", np.intp), ("lambda_val", np.float64), ("child_size", np.intp)]

LINKAGE_COLUMNS = [("left_node", np.intp), ("right_node", np.intp), ("value", np.float64), ("cluster_size", np.intp)]


class CondensedTreeTable(NamedTuple):
    """What `HDBSCAN.condensed_tree_` is. Of n rows, the nodes below n are the rows, and node n is the root."""

    tree: CondensedTree
    selected: np.ndarray  # for each label: its cluster in `tree`

    def to_numpy(self) -> np.ndarray:
        """A record for each row and each cluster but the root, by parent and then by lambda.

        The `child`, of `child_size` rows, leaves the `parent` at `lambda_val`, which is 1 / distance.
        """
        tree, n = self.tree, len(self.tree.lambdas)
        table = np.empty(n + len(tree.parents) - 1, COLUMNS)
        table["parent"] = n + np.concatenate([tree.last_cluster, tree.parents[1:]])
        table["child"] = np.delete(np.arange(len(table) + 1), n)
        table["lambda_val"] = np.concatenate([tree.lambdas, tree.births[1:]])
        table["child_size"] = np.concatenate([np.ones(n, np.intp), tree.sizes[1:]])
        return table[np.lexsort((table["lambda_val"], table["parent"]))]

    def to_pandas(self) -> Any:
        """`to_numpy` as a DataFrame. It needs pandas."""
        import pandas

        return pandas.DataFrame(self.to_numpy())

    def plot(self, *, select_clusters: bool = False, axis: Any = None, **options: Any) -> Any:
        """`gpuclust.plot.condensed_tree`, on the matplotlib Axes `axis`."""
        return gpuclust.plot.condensed_tree(self, select_clusters=select_clusters, ax=axis, **options)
