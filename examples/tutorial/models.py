"""The tutorial's two models. Each takes a chat in OpenAI's format, and gives its next message."""

import json
import os
import re

ANSWERS = {
    "success": "Your refund has been paid.",
    "accepted": "Your refund is waiting for a colleague's approval.",
    "unknown": "I cannot tell yet whether your refund was paid. We are checking.",
}


def real(messages, tools):
    """Needs `pip install openai`, MODEL and OPENAI_API_KEY. OPENAI_BASE_URL chooses another provider."""
    from openai import OpenAI

    with OpenAI() as openai:
        answer = openai.chat.completions.create(model=os.environ["MODEL"], messages=messages, tools=tools)
    return answer.choices[0].message.to_dict()


def scripted(messages, tools):
    """Looks up the order that the customer names and refunds it. In doubt, it rashly tries once more."""
    question = next(message["content"] for message in messages if message["role"] == "user")
    results = [json.loads(message["content"]) for message in messages if message["role"] == "tool"]
    if not (number := re.search(r"\d+", question)):
        return say("What is your order's number?")
    if not results:
        return call("order__get", order_id=number[0])
    order, *refunds = results
    if order["status"] != "success":
        return say("I could not look up that order.")
    if order["data"]["refunds"]:
        return say("That order has already been refunded.")
    if [refund["status"] for refund in refunds] in ([], ["unknown"]):
        return call("order__refund", order_id=number[0], amount=order["data"]["total"])
    return say(ANSWERS.get(refunds[0]["status"], "I could not refund that order."))


def say(text):
    return {"role": "assistant", "content": text}


def call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}
