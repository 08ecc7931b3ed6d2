"""The `Retry-After` header."""

import re
import time
from email.utils import mktime_tz, parsedate_tz

MAX_RETRY_AFTER = 3600.0


def retry_after_of(header: str | None) -> float | None:
    if not header:
        return None
    try:
        if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header.strip()):
            seconds = float(header)
        elif date := parsedate_tz(header):
            seconds = mktime_tz(date) - time.time()
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0.0), MAX_RETRY_AFTER)
