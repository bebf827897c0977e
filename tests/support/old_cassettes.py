"""Recordings that were made on another day."""

import json
import time
from datetime import datetime, timedelta

_TIMES = ("recorded_at", "started", "ended_at")


def clock_moved_by(delta):
    """A command prefix that moves the clock of the Python or Node agent that follows it."""
    return ["env", f"RETAPE_SHIM_CLOCK={round(delta.total_seconds() * 1e9)}"]


def move_times(cassette, delta, **header):
    """Moves the times that retape wrote in a cassette, and sets fields of its header."""
    lines = [json.loads(line) for line in cassette.read_text().split("\n") if line]
    for fields in (*lines, lines[-1]["outcome"]):
        for name in fields.keys() & _TIMES:
            fields[name] = (datetime.fromisoformat(fields[name]) + delta).isoformat()
    lines[0] = {name: value for name, value in (lines[0] | header).items() if value is not None}
    cassette.write_text("".join(json.dumps(line) + "\n" for line in lines))


def record_at(project, command, moment, name="run", **options):
    """Records a Python or Node agent as if the recording began at `moment`."""
    delta = timedelta(seconds=moment.timestamp() - time.time())
    result = project.record([*clock_moved_by(delta), *command], name=name, **options)
    move_times(project.cassette(name), delta)
    return result
