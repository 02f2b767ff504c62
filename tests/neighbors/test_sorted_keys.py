import numpy as np
import pytest

from gpuclust.host.sorted_keys import EMPTY, empty_lists, keys_of, offer_pairs


@pytest.mark.parametrize("length", [8, 16, 56])
@pytest.mark.parametrize("offers", [30, 3000])
def test_a_list_holds_the_least_key_of_each_of_the_nearest_rows(length, offers):
    random = np.random.default_rng(length)
    places, rows = random.integers(-1, 4, offers, np.int32), random.integers(100, size=offers, dtype=np.int32)
    distances, lists = random.integers(200, size=offers).astype(np.float32) / 7, empty_lists(3, length)
    offer_pairs(lists, np.zeros(3, np.uint8), places, rows, distances)
    for place, found in enumerate(lists):
        least = {}
        for row, key in zip(rows[places == place], keys_of(distances, rows)[places == place], strict=True):
            least[row] = min(key, least.get(row, EMPTY))
        assert found.tolist() == [*sorted(least.values()), *[EMPTY] * length][:length]
