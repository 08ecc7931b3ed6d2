"""The headers of a caller that did not sample its trace."""

TRACE, STATE = "4bf92f3577b34da6a3ce929d0e0e4736", "a=1,b=x y"
CONTEXT = {"traceparent": f"00-{TRACE}-00f067aa0ba902b7-00", "tracestate": STATE}
