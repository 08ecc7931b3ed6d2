"""Where all else runs the release's code, `serve` runs today's. Also a plug-in for its tests."""

import os
import sys

if "serve" in sys.orig_argv:
    for folder in os.environ.pop("PYTHONPATH").split(os.pathsep):
        sys.path.remove(folder)


def pytest_sessionstart():
    import agent_reach
    from tests.support import gateway

    assert agent_reach.__version__ == "0.1.0"
    # A fork would be of the release.
    gateway.can_fork = lambda _: False
