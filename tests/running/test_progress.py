import time

from gpuclust import progress


def test_a_log_file_gets_a_line_now_and_then_even_while_nothing_advances(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    written = ""
    deadline = time.monotonic() + 20
    with progress.progress_bar("k-means", 8, True) as advance:
        advance(2)
        while written.count("k-means: 25% after 0:00:") < 2:
            assert time.monotonic() < deadline, written
            time.sleep(0.01)
            written += capsys.readouterr().err
    assert "\x1b" not in written + capsys.readouterr().err
