"""Text tables as spreadsheets, other programs and people write them."""

import numpy as np
import pytest

from gpuclust import open_dataset
from gpuclust.io import csv_files, json_files

EXPECTED, IDS = [[1.5, -2], [1234.25, 0.004]], ["007", "Zoë"]
PLAIN = "id,x,y\n007,1.5,-2\nZoë,1234.25,0.004\n"
SAME_TABLE = {
    "plain": PLAIN,
    "byte order mark": PLAIN.encode("utf-8-sig"),
    "Windows": PLAIN.replace("\n", "\r\n").encode("cp1252"),
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "bars": PLAIN.replace(",", "|"),
    "decimal commas": "id;x;y\n007;1,5;-2\nZoë;1.234,25;4,0E-3",
    "quoted decimal commas": 'id,x,y\n007,"1,5",-2\nZoë,"1 234,25","0,004"\n',
    "thousands and a minus sign": 'id,x,y\n007,1.5,\u22122\nZoë,"1,234.25",0.004\n',
    "separator hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "titles": "Survey of 2024\nPrinted, by hand\n\n" + PLAIN,
    "padded title and empty rows": "Survey,,\n,,\nid,x,y\n007,1.5,-2\n,,\n\n  \nZoë,1234.25,0.004\n,,\n",
    "comments": "# made by a script, today\nid,x,y\n007,1.5,-2\n# half way\nZoë,1234.25,0.004\n",
    "trailing delimiters": PLAIN.replace("\n", ",,\n"),
    "spaces after commas": PLAIN.replace(",", ", "),
    "aligned": "id      x      y\n007     1.5   -2\n Zoë 1234.25  0.004 \n",
    "text over two lines": 'id,x,note,y\n007,1.5,"a, b\n""c""",-2\nZoë,1234.25,5" nail,0.004\n',
    "vectors with commas": 'id,emb\n007,"[1.5, -2]"\nZoë,"[1234.25,4e-3]"\n',
    "vectors with spaces": 'id,emb\n007,[ 1.5 -2. ]\nZoë,"[1.23425e+03\n 4.00000e-03]"\n',
    "vectors between tabs": "id\temb\n007\t[1.5, -2]\nZoë\t[1234.25, 0.004]\n",
    "vectors as printed": 'id,emb\n007,"[np.float32(1.5), np.float32(-2.0)]"\nZoë,"tensor([1234.25, 0.004])"\n',
}


def write(tmp_path, contents, name="t.csv"):
    (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return tmp_path / name


@pytest.mark.parametrize("block_bytes", [2**20, 3])
@pytest.mark.parametrize("style", SAME_TABLE)
def test_same_table(tmp_path, monkeypatch, style, block_bytes):
    monkeypatch.setattr(csv_files, "BLOCK_BYTES", block_bytes)
    dataset = open_dataset(write(tmp_path, SAME_TABLE[style]), id_column="id")
    assert dataset.read().tolist() == EXPECTED
    assert next(dataset.blocks(5, 1)).tolist() == EXPECTED[1:]
    assert dataset.ids().tolist() == IDS


@pytest.mark.filterwarnings("ignore:Column", "ignore:The first row")
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0,1\n2,3\n", [[0, 1], [2, 3]]),
        ("1,5;2\n3;4,5\n", [[1.5, 2], [3, 4.5]]),
        ("0\n1\n2\n3\n4\n", [[0], [1], [2], [3], [4]]),
        ("x\n1.5\n", [[1.5]]),
        ("cat,1,2\ndog,3,4\n", [[1, 2], [3, 4]]),
        ("0,1\n0.5,2.5\n", [[0.5, 2.5]]),
        (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),
        ("name,2020,2021\na,5.5,6\nb,7,8\n", [[5.5, 6], [7, 8]]),
        ("x,x\n1,2\n", [[1, 2]]),
        ("x,day\n1,01.02.2024\n2,2024-02-01\n", [[1], [2]]),
        ("0.1 0.2 0.3\n0.4 0.5 0.6\n", [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]),
        ("[0.1, 0.2]\n[0.3, 0.4]\n", [[0.1, 0.2], [0.3, 0.4]]),
        ("w,v\na,0.1 0.2 0.3\nb,0.4 0.5 0.6\n", [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]]),
    ],
)
def test_headers_and_their_absence(tmp_path, text, expected):
    assert open_dataset(write(tmp_path, text)).read().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n1,2\n3\n5,6\n", "Row 1 of .*t.csv has 1 cell, but the header has 2"),
        ("x,y\n1,2\n3,4,9\n5,6\n", "Row 1 of .* has 3 cells"),
        ("1,2\n3,4,5\n6,7,8\n", "Row 0 of .* has 2 cells, but other rows have 3"),
        ("x,y\n1,2,3\n4,5,6\n7,8,9,0\n", "Row [02] of"),
        ("1 2\n3 4\n5\n", "Row 2 of .* has 1 cell"),
        ("x,y\n1,2\n3,\n5,6\n", "Row 1 of .* has no value in column 'y'"),
        ("x,y\n1,2\n3,oops\n", "Row 1 of .* has 'oops' in column 'y'"),
        ("x,y\nfoo,bar\n1,2\n3,4\n", "Row 0 of .* has 'foo'"),
        ("1.5,oops,3\n1,2,3\n4,5,6\n", "Row 0 of .* has 'oops'"),
        ("x,y\n1,5%\n3,6%\n", "Row 0 of .* has '5%'"),
        ('x,y\n1,"1,234"\n3,"2,345"\n', "could mark thousands or decimals"),
        ("x;y\n1,5;2,5\n3,5;4.5\n", "Row 1 of .* decimal comma"),
        ("n,x\na,1\nb,2\nTotal,3\n", "Row 2 of .* totals"),
        ('x,note\n1,a\n2,"open\n3,b\n', "Row 1 of .* quote that is never closed"),
        ('e\n"[1, 2, 3]"\n"[1, ..., 3]"\n', "Row 1 of .* shortened with '...'"),
        ("e,w\n[1 2 ... 8 9],a\n[1 2 ... 8 9],b\n", "Row 0 of .* shortened"),
        ('e\n"[1, 2]"\n"[1, 2, 3]"\n"[1, 2]"\n', "Row 1 of .* has 3 values in column 'e', but other rows have 2"),
        ("name,town\nAnn,Rome\n", "its columns are 'name', 'town'"),
        ("x,y\n", "t.csv is empty"),
        ("", "t.csv is empty"),
        (bytes(range(256)) + bytes(200), "t.csv is not text"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(write(tmp_path, text)).read()


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", [9, 4, 4] * 10),
        ("user_id", [9, 4, 4] * 10),
        ("n", range(1, 31)),
        ("n", np.random.default_rng(0).permutation(30)),
        ("code", ["007", "120", "033"] * 10),
    ],
)
def test_a_plain_id_is_left_out_aloud_unless_asked_for(tmp_path, name, values):
    path = write(tmp_path, f"{name},x\n" + "".join(f"{value},0.5\n" for value in values))
    with pytest.warns(UserWarning, match="left out"):
        assert open_dataset(path).features == ["x"]
    assert open_dataset(path, [name, "x"]).read()[:, 0].tolist() == list(map(float, values))


@pytest.mark.filterwarnings("error")
def test_measurements_are_not_taken_for_ids(tmp_path):
    ages = np.random.default_rng(0).integers(90, size=30)
    path = write(tmp_path, "age,index,humid\n" + "".join(f"{age},0.5,{age % 2}\n" for age in ages))
    assert open_dataset(path).features == ["age", "index", "humid"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"e": [1, 2', "is not valid JSON"),
        ('{"e": [1]}', "has 1 values"),
        ('{"e": [1, null]}', "has a missing value"),
        ('{"e": "no"}', "unlike the other rows"),
        ("{}", "has no value in column 'e'"),
    ],
)
def test_json_faults_are_named(tmp_path, monkeypatch, line, message):
    monkeypatch.setattr(json_files, "BLOCK_BYTES", 30)
    with pytest.raises(ValueError, match=f"Row 5 of .*t.jsonl .*{message}"):
        open_dataset(write(tmp_path, '{"e": [1, 2]}\n\n' * 5 + line, "t.jsonl")).read()


def test_json_numbers_may_turn_fractional_and_ids_be_of_any_size(tmp_path):
    lines = [f'{{"id": {10**30 + row}, "x": {1 if row < 299 else 0.5}}}' for row in range(300)]
    dataset = open_dataset(write(tmp_path, "\n".join(lines), "t.jsonl"), id_column="id")
    assert (dataset.read()[-1, 0], dataset.ids()[-1]) == (0.5, str(10**30 + 299))


ROWS = np.random.default_rng(0).normal(size=(20, 16)).round(4)


def lines(first_cells, rows=ROWS, delimiter=" "):
    return "".join(delimiter.join([cell, *map(str, row)]) + "\n" for cell, row in zip(first_cells, rows, strict=True))


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("header", [False, True])
def test_a_line_with_a_full_row_is_no_comment(tmp_path, delimiter, header):
    tags = ["#tag", "#", *(f"#t{row}" if row % 2 else f"t{row}" for row in range(18))]
    text = "# made today\n" + lines(["tag"], ["abcdefghijklmnop"], delimiter) * header + lines(tags, ROWS, delimiter)
    dataset = open_dataset(write(tmp_path, text + "# the end\n"), id_column="tag" if header else "0")
    assert (dataset.read().tolist(), dataset.ids().tolist()) == (ROWS.tolist(), tags)
    with pytest.raises(ValueError, match=r"Row 20 .* has 3 cells"):
        open_dataset(write(tmp_path, text + lines(["#cut"], [[0.5, 0.5]], delimiter)))


@pytest.mark.parametrize(
    ("top", "width"),
    [("sample,400.5,401.0", 2), ("x," + ",".join(map(str, np.arange(16) / 2 + 400)), 16), (",0,1,2", 3)],
)
def test_a_header_of_numbers(tmp_path, top, width):
    text = top + "\n" + lines([f"s{row}" for row in range(20)], ROWS[:, :width], ",")
    assert open_dataset(write(tmp_path, text)).read().tolist() == ROWS[:, :width].tolist()


@pytest.mark.parametrize(
    ("top", "rows"),
    [
        ("0,1,2,3", (ROWS[:, :4] * 9).astype(int)),
        ("0", ROWS[:, :1]),
        ("400.5,401.0", ROWS[:, :2]),
        ("7157,672,1956", ROWS[:, :3]),
    ],
)
def test_a_first_row_that_may_be_a_header_is_left_to_the_user(tmp_path, top, rows):
    path = write(tmp_path, top + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    with pytest.raises(ValueError, match="--header or --no-header"):
        open_dataset(path)
    assert open_dataset(path, header=True).read().tolist() == rows.tolist()
    assert len(open_dataset(path, header=False)) == len(rows) + 1


def test_a_first_row_of_nan_is_no_header(tmp_path):
    assert len(open_dataset(write(tmp_path, "nan,nan\n0.5,1.5\n2.5,0.5\n"))) == 3


@pytest.mark.parametrize(("name", "count_line"), [("t.vec", "20 16\n"), ("t.txt", "20 16\n"), ("glove.txt", "")])
@pytest.mark.parametrize("start", [0, 1, 2, 3])
def test_word_vectors(tmp_path, name, count_line, start):
    words = ["the", '"', ",", "#", "</s>", "'s", "007", "\u00a0", "nan", ". . .", '"a', *"bcdefghi", "total"]
    words[0], words[start] = words[start], words[0]
    dataset = open_dataset(write(tmp_path, count_line + lines(words).replace("\n", " \n"), name))
    assert (dataset.read().tolist(), dataset.ids().tolist()) == (ROWS.tolist(), words)


def test_word_vectors_with_numbers_for_words_or_cut_short(tmp_path):
    text = lines(map(str, range(200, 0, -10)))
    assert open_dataset(write(tmp_path, "20 16\n" + text, "t.txt")).read().tolist() == ROWS.tolist()
    with pytest.raises(ValueError, match="has 20 rows, but its first line says 21"):
        open_dataset(write(tmp_path, "21 16\n" + text, "t.vec"))


@pytest.mark.parametrize("delimiter", ["\t", ";", "|"])
def test_commas_in_vectors_text_and_numbers_are_no_delimiter(tmp_path, delimiter):
    for text in (
        lines("abcdefghijklmnopqrst", [[row] for row in ROWS.tolist()], delimiter),
        lines(["the cat, the dog"] * 20, ROWS, delimiter),
        lines("abcdefghijklmnopqrst", ROWS, delimiter).replace(".", ","),
    ):
        assert open_dataset(write(tmp_path, text)).read().tolist() == ROWS.tolist()


def test_a_wide_table_is_converted_at_once_and_still_names_a_fault(tmp_path, monkeypatch):
    rows = np.tile(ROWS, 100)
    text = lines(["id"], [[f"c{place}" for place in range(1600)]], ",") + lines(['"a"'] * 20, rows, ",")
    with monkeypatch.context() as patch:
        patch.setattr(csv_files.CsvShard, "_side_by_side", None)
        np.testing.assert_array_equal(open_dataset(write(tmp_path, text)).read(), rows)
    with pytest.raises(ValueError, match=r"Row 20 .* has 'x' in column 'c1599'"):
        open_dataset(write(tmp_path, text + lines(['"a,b"'], [[*rows[0, 1:], "x"]], ","))).read()


@pytest.mark.parametrize(
    "options", [{"input_format": "xls"}, {"delimiter": ",,"}, {"decimal": ";"}, {"header": 0}, {"skip_rows": -1}]
)
def test_bad_options(tmp_path, options):
    with pytest.raises(ValueError, match="must be"):
        open_dataset(write(tmp_path, PLAIN), **options)
