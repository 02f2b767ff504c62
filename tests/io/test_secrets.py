"""No password or signature in a URL gets into an error, a record, a repr or a fingerprint."""

import threading
import traceback
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gpuclust import open_dataset
from gpuclust.io.urls import redact

SECRET = "s3cr3tT0ken"


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host/a.csv?sig=x/y&se=1", "https://host/a.csv"),
        ("https://token@host:8080/a@b.csv#key", "https://host:8080/a@b.csv"),
        ("Cannot read 'http://host/a?sig=x': 403.", "Cannot read 'http://host/a': 403."),
        ("s3://key:se/cr+et@bucket/a.npy", "s3://key@bucket/a.npy"),
        ("zip://a.csv::az://box@account/a.zip?sv=1&sig=x", "zip://a.csv::az://box@account/a.zip"),
        ("s3://bucket/part_?.npy", "s3://bucket/part_?.npy"),
        ("/data/what?x=1.csv", "/data/what?x=1.csv"),
    ],
)
def test_redact(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("form", ["http://me:{secret}@{host}/{name}", "http://{host}/{name}?sig=a%2F{secret}"])
def test_secrets_are_written_nowhere(tmp_path, host, form):
    for name, text in {"good.csv": "x,y\n1,2\n", "bad.csv": "x,y\n1,2\n3\n", "bad.parquet": "x", "a.b": "x"}.items():
        (tmp_path / name).write_text(text)
    dataset, again = (open_dataset(form.format(host=host, secret=s, name="good.csv")) for s in (SECRET, "other"))
    assert dataset.read().tolist() == [[1, 2]]
    assert dataset.fingerprint() == again.fingerprint()
    assert dataset.record()["files"][0]["redacted"]
    shown = [dataset.record(), dataset.files, dataset.shards.name, vars(dataset.shards.first)]
    (tmp_path / "good.csv").unlink()
    urls = [form.format(host=host, secret=SECRET, name=name) for name in ("bad.csv", "bad.parquet", "a.b", "no.csv")]
    for attempt in (dataset.read, *(partial(open_dataset, url) for url in urls)):
        with pytest.raises((OSError, ValueError), match=host) as caught:
            attempt()
        shown.append(traceback.format_exception(caught.value))
    assert SECRET not in repr(shown)
