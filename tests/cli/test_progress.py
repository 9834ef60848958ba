"""Progress where there is no terminal to draw a bar on."""

from types import SimpleNamespace

from fedpriv.core import progress


def test_a_log_gets_a_line_a_minute_and_none_for_short_work(monkeypatch, capsys):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    for seconds, expected in ((1, ""), (25, "Training: 3 of 8 done.\nTraining: 6 of 8 done.\n")):
        for _ in progress.track(range(8), "Training"):
            clock.now += seconds
        assert capsys.readouterr().err == expected
