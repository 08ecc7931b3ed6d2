"""An agent on Anthropic's Messages API. See docs/reference/models.md for how to run it."""

import os
import sys

from anthropic import Anthropic

from agent_reach import CALL_BUDGET_INSTRUCTION, SyncClient

question, model = sys.argv[1], os.environ["MODEL"]

with Anthropic() as anthropic, SyncClient(default_tenant=os.environ["TENANT"]) as reach:
    tools = reach.generate_tool_definitions("anthropic", read_result=True)
    messages = [{"role": "user", "content": question}]
    for _ in range(10):
        answer = anthropic.messages.create(
            model=model, max_tokens=4096, system=CALL_BUDGET_INSTRUCTION, messages=messages, tools=tools
        )
        if not (results := reach.run_tool_calls(answer)):
            break
        messages += [{"role": "assistant", "content": answer.content}, *results]
    print("".join(block.text for block in answer.content if block.type == "text"))
