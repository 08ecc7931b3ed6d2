"""An agent of the OpenAI Agents SDK (`pip install openai-agents`) that takes its tools from `/mcp`.

    export AGENT_REACH_URL=http://127.0.0.1:8080 AGENT_REACH_API_KEY=... OPENAI_API_KEY=...
    python examples/mcp_agent.py "The printer is on fire. Open a ticket."

To run it with no model and no network, point OPENAI_BASE_URL at `scripted_model.py`.
"""

import asyncio
import os
import sys
import uuid

from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp

# Otherwise the framework uploads each run, with its tool calls, to OpenAI.
set_tracing_disabled(True)


async def main(request):
    headers = {
        "Authorization": f"Bearer {os.environ['AGENT_REACH_API_KEY']}",
        "X-Reach-Session": uuid.uuid4().hex,
    }
    # The framework gives up after 5 s, and the gateway may take 50 s to answer `accepted`.
    gateway = MCPServerStreamableHttp(
        {"url": f"{os.environ['AGENT_REACH_URL']}/mcp", "headers": headers, "timeout": 60},
        client_session_timeout_seconds=60,
    )
    async with gateway:
        agent = Agent("Support", instructions="Help the user with your tools.", mcp_servers=[gateway])
        print((await Runner.run(agent, request)).final_output)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not {"AGENT_REACH_URL", "AGENT_REACH_API_KEY"} <= os.environ.keys():
        sys.exit(__doc__)
    asyncio.run(main(" ".join(sys.argv[1:])))
