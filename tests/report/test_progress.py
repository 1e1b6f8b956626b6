"""What a captured log shows."""

import time

from tail_dist.report import progress


def test_a_long_phase_goes_on_reporting_in_a_log(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    log, deadline = "", time.monotonic() + 60
    with progress.Progress(visible=True) as shown:
        shown.show_detail("12 of 50 target steps")
        shown.phase("Searching")
        while log.count("so far") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
            log += capsys.readouterr().err
    first, *later = log.splitlines()
    assert first == "Searching" and len(later) >= 2
    assert all(line.endswith("s so far. 12 of 50 target steps") for line in later)
