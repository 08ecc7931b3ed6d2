"""Reading server-sent events from bytes, without I/O."""

from collections.abc import Iterator

import httpx

EVENT_STREAM = "text/event-stream"
# Well over the largest result that a gateway sends.
_MAX_EVENT_BYTES = 64 * 1024 * 1024


def is_event_stream(response: httpx.Response) -> bool:
    """Whether events were asked for and are coming. Any other response is read whole."""
    return (
        response.status_code == 200
        and response.request.headers.get("Accept", "").startswith(EVENT_STREAM)
        and response.headers.get("Content-Type", "").startswith(EVENT_STREAM)
    )


class EventParser:
    """Not httpx's `iter_lines`, which also splits at U+2028 and U+0085, as found inside JSON strings."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._name = b""
        self._data = bytearray()

    def feed(self, received: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The name and data of each event that is now complete. Raises ValueError for an endless one."""
        *ends, rest = received.split(b"\n")
        for end in ends:
            line = bytes(self._line + end).removesuffix(b"\r")
            self._line.clear()
            field, _, value = line.partition(b":")
            if field == b"event":
                self._name = value.strip()
            elif field == b"data":
                self._data += value + b"\n"
            elif not line:
                name, data = self._name, bytes(self._data)
                self._name, self._data = b"", bytearray()
                if data:
                    yield name, data
        self._line += rest
        if len(self._line) + len(self._data) > _MAX_EVENT_BYTES:
            raise ValueError("an event is larger than 64 MiB")
