"""What the user may say about how files are written, in place of what the readers would work out."""

from dataclasses import dataclass

# Each format's suffixes.
FORMATS = {
    "npy": (".npy",),
    "npz": (".npz",),
    "parquet": (".parquet", ".pq", ".parq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
    "csv": (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"),
    "json": (".jsonl", ".ndjson", ".json"),
    "word2vec": (".vec", ".w2v", ".glove"),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "h5ad": (".h5ad",),
    "safetensors": (".safetensors",),
    **{name: (f".{name}",) for name in ("fvecs", "bvecs", "ivecs", "fbin", "ibin", "i8bin", "u8bin")},
    "f16bin": (".f16bin", ".hbin"),
}
FORMAT_OF_SUFFIX = {suffix: name for name, suffixes in FORMATS.items() for suffix in suffixes}
TEXT_FORMATS = ("csv", "json", "word2vec")
DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class ReadOptions:
    """See `open_dataset`. None leaves the choice to the reader."""

    input_format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None

    def __post_init__(self) -> None:
        if self.input_format is not None:
            name = self.input_format.lower().lstrip(".")
            name = FORMAT_OF_SUFFIX.get(f".{name}", name)
            if name not in FORMATS:
                raise ValueError(f"The input format must be one of {', '.join(FORMATS)}, not {self.input_format!r}.")
            object.__setattr__(self, "input_format", name)
        if self.delimiter is not None:
            mark = DELIMITER_NAMES.get(self.delimiter, self.delimiter)
            if len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0':
                raise ValueError(f"The delimiter must be one ASCII character, 'tab' or 'space', not {mark!r}.")
            object.__setattr__(self, "delimiter", mark)
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if not isinstance(self.header, bool | None):
            raise ValueError(f"header must be True, False or None, not {self.header!r}.")
        if self.skip_rows is not None and (not isinstance(self.skip_rows, int) or self.skip_rows < 0):
            raise ValueError(f"The number of rows to skip must be 0 or more, not {self.skip_rows!r}.")

    @property
    def describes_text_table(self) -> bool:
        return (self.delimiter, self.decimal, self.header) != (None, None, None) or bool(self.skip_rows)
