"""Jobs report their progress to a callback, and stop on a flag."""

import threading

import pytest

from timlcy._support.errors import StoppedError
from timlcy._support.progress import Monitor, Progress


def test_a_monitor_reports_to_its_callback_and_prints_nothing(capsys):
    reports = []
    monitor = Monitor(reports.append)
    with monitor.stage("counting", 4, start=1) as advance:
        advance(4, "nearly")
    monitor.say("counted")
    steps = [(1, ""), (4, "nearly"), (4, "counted")]
    assert reports == [Progress("counting", done, 4, message) for done, message in steps]
    assert capsys.readouterr() == ("", "")


def test_a_monitor_raises_once_its_flag_is_set():
    stop = threading.Event()
    with Monitor(stop=stop).stage("counting", 4) as advance:
        advance(1)
        stop.set()
        with pytest.raises(StoppedError):
            advance(2)
