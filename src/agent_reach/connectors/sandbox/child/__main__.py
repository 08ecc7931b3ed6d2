"""The start of a sandbox process. Its arguments are the descriptors that it was passed."""

import os
import sys

import uvloop

from agent_reach.connectors.sandbox import frames
from agent_reach.connectors.sandbox.child import limits, loading
from agent_reach.connectors.sandbox.child.channel import Channel
from agent_reach.connectors.sandbox.child.logs import capture_output
from agent_reach.connectors.sandbox.child.serving import CallServer
from agent_reach.protocol import jsonio


def main() -> None:
    # It also has a share of the node's lock, which must stay open and inheritable.
    outbox, mark = descriptors = [int(argument) for argument in sys.argv[1:]]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    # Code that reads its standard input must not take the gateway's frames.
    inbox = os.dup(0)
    with open(os.devnull) as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)
    limits.limit_resources()
    channel = Channel(inbox, outbox)
    load = channel.first()
    sys.argv = [load.filename]
    capture_output(channel)

    async def run(file: loading.ConnectorFile) -> None:
        # Inside the loop, as `__init__` may open clients that need one.
        if load.class_name is None:
            described, problems = file.describe()
            channel.send(frames.Loaded(problems), jsonio.dumps(described))
        else:
            try:
                server = CallServer(file.make(load.class_name), channel, mark)
            except loading.LoadError as problem:
                channel.send(frames.Loaded([str(problem)]))
            else:
                await server.serve()
        # At once: tasks and threads that the connector left behind could hold up an orderly exit.
        sys.stdout.flush()
        os._exit(0)

    try:
        file = loading.ConnectorFile(load)
    except loading.LoadError as problem:
        channel.send(frames.Loaded([str(problem)]))
        os._exit(0)
    uvloop.run(run(file))


main()
