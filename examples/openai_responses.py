"""An async agent on OpenAI's Responses API, offered only the tools that fit. See docs/reference/models.md."""

import asyncio
import os
import sys

from openai import AsyncOpenAI

from agent_reach import CALL_BUDGET_INSTRUCTION, Client


async def main(question, model):
    async with AsyncOpenAI() as openai, Client(default_tenant=os.environ["TENANT"]) as reach:
        tools = await reach.search_tools(question, limit=10, format="openai-responses")
        items = [{"role": "user", "content": question}]
        for _ in range(10):
            answer = await openai.responses.create(
                model=model, instructions=CALL_BUDGET_INSTRUCTION, input=items, tools=tools
            )
            if not (results := await reach.run_tool_calls(answer)):
                break
            items += [*answer.output, *results]
        print(answer.output_text)


asyncio.run(main(sys.argv[1], os.environ["MODEL"]))
