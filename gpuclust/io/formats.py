"""Telling a file's format, and opening it with that format's reader."""

from importlib import import_module

from gpuclust.io.locations import File, FileError
from gpuclust.io.options import FORMAT_OF_SUFFIX, TEXT_FORMATS, ReadOptions
from gpuclust.io.shard import Shard

# The module and the function that open each format that takes no options. They are imported on first use.
READERS = {
    "npy": ("numpy_files", "open_npy"),
    "npz": ("numpy_files", "open_npz"),
    "parquet": ("arrow_files", "ParquetShard"),
    "arrow": ("arrow_files", "ArrowShard"),
    "json": ("json_files", "JsonShard"),
    "hdf5": ("hdf5_files", "open_hdf5"),
    "h5ad": ("hdf5_files", "open_h5ad"),
    "safetensors": ("vector_files", "open_safetensors"),
}
MAGIC = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\x93NUMPY": "npy", b"\x89HDF": "hdf5"}
# A download or a copy that has not ended starts with the right bytes too.
UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".download", ".incomplete", ".inprogress")
COPIES = (".bak", ".old", ".orig")
_TORCH = "numpy.save('x.npy', torch.load(path, weights_only=True).float().numpy(force=True))"
_PICKLE = "is a pickle, which could run code when loaded; convert it with"
CONVERSIONS = {
    **dict.fromkeys((".pt", ".pth"), f"is a PyTorch file, which could run code when loaded; convert it with {_TORCH}"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), f"{_PICKLE} numpy.save or DataFrame.to_parquet"),
}


def format_of(file: File) -> str | None:
    """By the suffix, or failing that by the first bytes."""
    if file.suffix in FORMAT_OF_SUFFIX:
        return FORMAT_OF_SUFFIX[file.suffix]
    if file.compression or file.suffix in (*UNFINISHED, *COPIES) or file.name.endswith("~"):
        return None
    with file.open() as stream:
        start = stream.read(8)
    return next((name for magic, name in MAGIC.items() if start.startswith(magic)), None)


def why_unknown(file: File) -> str:
    """The sentence about a file of no known format, without its full stop."""
    if file.suffix in CONVERSIONS:
        return f"{file} {CONVERSIONS[file.suffix]}"
    if file.suffix in UNFINISHED:
        return f"{file} looks like an unfinished download or copy; finish or remove it"
    return (
        f"The format of {file} is not known from its name, which should end in {' '.join(FORMAT_OF_SUFFIX)}; "
        "state it with --input-format"
    )


def open_shard(file: File, name: str | None, options: ReadOptions) -> Shard:
    """`file` opened as the format of that `name`."""
    if not file.size:
        raise FileError(f"{file} is empty: it has 0 bytes. If it is meant to have no rows, remove it.")
    if name is None:
        raise FileError(f"{why_unknown(file)}.")
    if file.compression and name not in TEXT_FORMATS:
        raise FileError(f"{file} is compressed, which only text tables may be; decompress it first.")
    if name in ("csv", "word2vec"):
        shard = import_module("gpuclust.io.csv_files").CsvShard(file, options, name == "word2vec")
    elif options.describes_text_table:
        raise FileError(f"{file} is {name}, but a delimiter, decimal mark, header or rows to skip are for text tables.")
    elif name in READERS:
        module, function = READERS[name]
        shard = getattr(import_module(f"gpuclust.io.{module}"), function)(file)
    else:
        shard = import_module("gpuclust.io.vector_files").open_vectors(file, name)
    shard.format = name
    return shard
