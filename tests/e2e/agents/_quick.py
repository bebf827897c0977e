"""Import this before an SDK. Looking for cycles takes a quarter of such a script's short life."""

import atexit
import gc

gc.disable()
atexit.register(gc.freeze)
