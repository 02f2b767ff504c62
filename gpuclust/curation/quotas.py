"""Sharing a sample's size among groups. Quotas add up to n, and none is above its group's size."""

import numpy as np

from gpuclust.host.grouping import members_by_label


def even_quotas(sizes: np.ndarray, n: int, random: np.random.Generator) -> np.ndarray:
    """As even as the sizes allow. The rows that are left over go to groups drawn at random."""
    ascending = np.sort(sizes)
    # levels[i] is what each of the groups from i on would get, if all smaller groups were taken whole.
    levels = (n - (np.cumsum(ascending) - ascending)) // np.arange(len(sizes), 0, -1)
    quotas = np.minimum(sizes, levels.max())
    quotas[random.choice(np.flatnonzero(quotas < sizes), n - quotas.sum(), replace=False)] += 1
    return quotas


def proportional_quotas(sizes: np.ndarray, n: int) -> np.ndarray:
    """In proportion to the sizes, by the largest remainders."""
    quotas, remainders = np.divmod(sizes * n, sizes.sum())
    quotas[np.argsort(-remainders, kind="stable")[: n - quotas.sum()]] += 1
    return quotas


def split_by(rows: np.ndarray, labels: np.ndarray, quotas: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """The rows of each label whose quota is not 0, with that quota."""
    groups = [rows[members] for members in members_by_label(labels)]
    return [(group, int(quota)) for group, quota in zip(groups, quotas, strict=True) if quota]


def filled_up(chosen: np.ndarray, rows: np.ndarray, quota: int, random: np.random.Generator) -> np.ndarray:
    """The rows `chosen`, with random others of `rows` if they are fewer than the quota."""
    if len(chosen) >= quota:
        return chosen
    return np.union1d(chosen, random.choice(np.setdiff1d(rows, chosen), quota - len(chosen), replace=False))
