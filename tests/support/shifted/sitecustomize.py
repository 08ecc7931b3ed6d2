"""libfaketime 0.9.10 shifts the monotonic deadline of `time.sleep`, and then Linux refuses it."""

import select
import time

time.sleep = lambda seconds: select.select([], [], [], seconds) and None
