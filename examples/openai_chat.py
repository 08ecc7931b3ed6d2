"""An agent on OpenAI's Chat Completions API. See docs/reference/models.md for how to run it."""

import os
import sys

from openai import OpenAI

from agent_reach import CALL_BUDGET_INSTRUCTION, SyncClient

question, model = sys.argv[1], os.environ["MODEL"]

with OpenAI() as openai, SyncClient(default_tenant=os.environ["TENANT"]) as reach:
    tools = reach.generate_tool_definitions("openai", read_result=True)
    messages = [{"role": "system", "content": CALL_BUDGET_INSTRUCTION}, {"role": "user", "content": question}]
    for _ in range(10):
        answer = openai.chat.completions.create(model=model, messages=messages, tools=tools)
        if not (results := reach.run_tool_calls(answer)):
            break
        messages += [answer.choices[0].message, *results]
    print(answer.choices[0].message.content)
