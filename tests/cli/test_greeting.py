"""What `serve` prints as it starts."""

import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize("terminal", [True, False])
def test_the_link_that_signs_an_admin_in_goes_to_a_terminal_and_never_into_a_log(tmp_path, terminal):
    ours, theirs = os.openpty() if terminal else os.pipe()
    env = {name: value for name, value in os.environ.items() if not name.startswith("AGENT_REACH_")}
    command = [sys.executable, "-m", "agent_reach", "serve", "--port", "0", "--admin-port", "0"]
    with subprocess.Popen(command, stdout=theirs, env=env | {"AGENT_REACH_HOME": str(tmp_path)}) as gateway:
        os.close(theirs)
        try:
            with os.fdopen(ours) as output:
                line = next(each for each in output if "/console" in each)
        finally:
            gateway.terminate()
    assert ("code=" in line) == terminal
