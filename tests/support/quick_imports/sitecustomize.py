"""Collects garbage rarely. Looking for cycles takes nearly half of the time to import an SDK."""

import atexit
import gc

gc.set_threshold(1_000_000)
atexit.register(gc.freeze)
