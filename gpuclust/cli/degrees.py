"""Map points: the command line takes degrees, and estimators take radians."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from gpuclust.data.dataset import Dataset
from gpuclust.errors import RowError

# The words for latitude and for longitude in a column's name. GIS tools call longitude x and latitude y.
AXIS_WORDS = (({"lat", "latitude"}, {"lon", "lng", "long", "longitude"}), ({"y", "ycoord"}, {"x", "xcoord"}))


def latitude_and_longitude(names: Sequence[str]) -> list[str] | None:
    """Those two columns among `names`, in that order, if their names tell which they are."""
    words = {name: {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)} for name in names}
    for axes in AXIS_WORDS:
        latitudes, longitudes = ([name for name in names if words[name] & axis] for axis in axes)
        if len(names) == 2 and len(latitudes + longitudes) == 1:  # One name tells what the other column is.
            others = [name for name in names if name not in latitudes + longitudes]
            return latitudes + others + longitudes
        if latitudes and longitudes:
            is_clear = len(latitudes) == len(longitudes) == 1 and latitudes != longitudes
            return latitudes + longitudes if is_clear else None
    return None


class RadiansDataset(Dataset):
    """(latitude, longitude) in radians, from files in degrees."""

    def __init__(self, degrees: Dataset) -> None:
        self.degrees, self.shape, self.dtype = degrees, degrees.shape, np.dtype(np.float64)

    def blocks(self, max_rows: int, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        for block in self.degrees.blocks(max_rows, start, stop):
            wide = block.astype(np.float64)
            if (outside := np.abs(wide) > (90, 360)).any():
                row, column = np.argwhere(outside)[0]
                what = f"{('latitude', 'longitude')[column]} of {wide[row, column]:g}"
                cause = f"has a {what}; the columns must be latitude then longitude, in degrees"
                raise self.locate(RowError(start + int(row), cause))
            yield np.radians(wide, out=wide)
            start += len(block)

    def locate(self, error: RowError) -> RowError:
        return self.degrees.locate(error)

    def fingerprint(self) -> str:
        return f"radians of {self.degrees.fingerprint()}"
