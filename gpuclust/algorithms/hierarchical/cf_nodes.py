"""Read-only views of the CF tree, under the names that scikit-learn gives its nodes and subclusters."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from gpuclust.algorithms.hierarchical.cf_tree import NONE, CFTree


@dataclass(frozen=True, eq=False)
class Node:
    """The number NONE stands for the empty node before the first leaf."""

    tree: CFTree = field(repr=False)
    number: int

    @property
    def subclusters_(self) -> list[Subcluster]:
        filled = 0 if self.number == NONE else self.tree.filled[self.number]
        return [Subcluster(self.tree, int(entry)) for entry in self.tree.slots[self.number, :filled]]

    @property
    def centroids_(self) -> np.ndarray:
        return self.tree.means[[each.number for each in self.subclusters_]]

    @property
    def is_leaf(self) -> bool:
        return all(each.child_ is None for each in self.subclusters_)

    @property
    def next_leaf_(self) -> Node | None:
        following = 0 if self.number == NONE else int(self.tree.next_leaf[self.number])
        return Node(self.tree, following) if self.is_leaf and following != NONE else None


@dataclass(frozen=True, eq=False)
class Subcluster:
    tree: CFTree = field(repr=False)
    number: int

    @property
    def n_samples_(self) -> int:
        return int(self.tree.counts[self.number])

    @property
    def centroid_(self) -> np.ndarray:
        return self.tree.means[self.number].copy()

    @property
    def child_(self) -> Node | None:
        child = int(self.tree.child[self.number])
        return None if child == NONE else Node(self.tree, child)

    @property
    def radius(self) -> float:
        """The root mean squared distance from its rows to its centroid."""
        if self.child_ is None:
            return float(np.sqrt(self.tree.scatter[self.number] / self.n_samples_))
        parts = self.child_.subclusters_
        squares = [part.radius**2 + np.square(part.centroid_ - self.centroid_).sum() for part in parts]
        return float(np.sqrt(np.average(squares, weights=[part.n_samples_ for part in parts])))
