"""An agent on LangGraph that ends its process while a call waits for approval. See README.md here.

python langgraph_agent.py THREAD "Refund order 7"    # says something in that conversation
python langgraph_agent.py THREAD                     # goes on from where it paused
"""

import os
import sys

from langchain_core.messages import SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import interrupt

from agent_reach import CALL_BUDGET_INSTRUCTION, SyncClient, tool_result

reach = SyncClient(default_tenant=os.environ["TENANT"])
model = ChatOpenAI(model=os.environ["MODEL"])


class State(MessagesState):
    # In the checkpoint, so that a policy still knows what the conversation has read after a pause.
    session_id: str


def think(state: State):
    tools = reach.for_session(state["session_id"]).generate_tool_definitions(read_result=True)
    prompt = [SystemMessage(CALL_BUDGET_INSTRUCTION), *state["messages"]]
    return {"messages": [model.bind_tools(tools).invoke(prompt)]}


def calls_in(state: State):
    # A call with broken JSON needs a result too, and the gateway's tells the model what to mend.
    return [*state["messages"][-1].tool_calls, *state["messages"][-1].invalid_tool_calls]


def act(state: State):
    chat, results = reach.for_session(state["session_id"]), []
    for number, call in enumerate(calls_in(state)):
        # After a pause or a crash, LangGraph runs this node again from its first line. A key that names
        # the call's place in the conversation then gets the first call's outcome, and sends nothing.
        key = f"{chat.session_id}:{len(state['messages'])}:{number}"
        reply = chat.invoke(call["name"], call["args"], idempotency_key=key, from_model=True, wait=50)
        while reply.status == "accepted":
            interrupt(reply.task_id)
        results.append(ToolMessage(tool_result(reply), tool_call_id=call["id"]))
    return {"messages": results}


graph = StateGraph(State).add_node(think).add_node(act).add_edge(START, "think").add_edge("act", "think")
graph.add_conditional_edges("think", lambda state: "act" if calls_in(state) else END)

thread, words = sys.argv[1], " ".join(sys.argv[2:])
config = {"configurable": {"thread_id": thread}, "recursion_limit": 20}
with SqliteSaver.from_conn_string("checkpoints.sqlite") as checkpoints:
    agent = graph.compile(checkpointer=checkpoints)
    saved, update = agent.get_state(config), None
    if words and saved.next:
        sys.exit("This conversation is paused. Go on with it first: give its name and no message.")
    elif words:
        chat = reach.for_session(saved.values["session_id"]) if saved.values else reach.start_session()
        chat.trust(words)
        update = {"messages": [("user", words)], "session_id": chat.session_id}
    elif not saved.values:
        sys.exit("There is no such conversation. To start it, add a message.")
    # "sync" stores the model's calls before they run. Else a crash could lose them, and have them made anew.
    state = agent.invoke(update, config, durability="sync")
    if paused := state.get("__interrupt__"):
        print(f"Waiting for task {paused[0].value}")
    else:
        print(state["messages"][-1].text)
