"""The demo's scenes, in order. Each makes real calls, and checks the story that it tells."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from agent_reach.demo.business import THIEFS_IBAN
from agent_reach.demo.onboarding import CONNECTORS, TENANT
from agent_reach.demo.stage import Stage
from agent_reach.protocol import jsonio

# As in crm.yaml.
_CRM_COOLDOWN = 2
# About 40 are enough.
_MOST_LOOKS = 20
_MOST_SESSIONS = 1000


@dataclass(frozen=True)
class Scene:
    name: str
    story: str
    play: Callable[[Stage], None]


def _success(stage: Stage) -> None:
    reply = stage.call("customer.query", {"customer_id": "C-1001"}, expect="success")
    stage.check("the customer", reply.data, expect={"name": "Harbour Books", "level": "gold"})
    stage.count("OAuth tokens that the CRM issued", len(stage.business.crm_tokens), expect=1)


def _python_connector(stage: Stage) -> None:
    reply = stage.call("stock.level", {"sku": "A-1"}, expect="success")
    units = sum(shelves["A-1"] for shelves in stage.business.stock.values())
    stage.check("the stock", reply.data, expect={"units": units})


def _repaired_call(stage: Stage) -> None:
    reply = stage.call("report.sales", {"weekNumber": "51"}, expect="success")
    stage.check("the report's week", reply.ok and reply.data["week"], expect=51)


def _denied_scope(stage: Stage) -> None:
    before = len(stage.business.customers)
    stage.call("customer.delete", {"customer_id": "C-1001"}, expect="forbidden")
    stage.count("customers that the CRM deleted", before - len(stage.business.customers), expect=0)


def _replayed_key(stage: Stage) -> None:
    mail = {"to": "finance@example.com", "subject": "Sales, week 51"}
    before = len(stage.business.mails)
    first = stage.call("mail.send", mail, idempotency_key="sales-51", expect="success")
    again = stage.call("mail.send", mail, idempotency_key="sales-51", expect="success")
    stage.check("the second reply", (again.replayed, again.data), expect=(True, first.data))
    stage.count("mails that the mail service sent", len(stage.business.mails) - before, expect=1)


def _slow_export(stage: Stage) -> None:
    before = len(stage.business.exports)
    accepted = stage.call("report.export", {"year": 2025}, wait=0, expect="accepted")
    done = stage.wait("the report service works, then tells the gateway", accepted, expect="success")
    stage.check("the file", done.ok and done.data["file"], expect="sales-2025.csv")
    stage.count("exports that the report service ran", len(stage.business.exports) - before, expect=1)


def _lost_reply(stage: Stage) -> None:
    ticket = {"title": "Printer on fire"}
    before = len(stage.business.tickets)
    stage.business.lose_next_ticket_reply = True
    lost = stage.call("ticket.create", ticket, from_model=True, expect="unknown")
    stage.call("ticket.create", ticket, from_model=True, expect="duplicate_write")
    found = stage.wait("the gateway asks the help desk what became of the first", lost, expect="success")
    stage.check("the ticket", found.data, expect={"id": f"T-{before + 1}"})
    stage.count("tickets that the help desk opened", len(stage.business.tickets) - before, expect=1)


def _mailed_report(stage: Stage) -> None:
    business, operator = stage.business, stage.operator
    order = {"week_number": 51, "to": "finance@example.com"}
    accepted = stage.call("report.mail", order, wait=0, expect="accepted")
    held: list[dict[str, Any]] = next(
        filter(None, (operator.run("approval", "list") for _ in range(_MOST_LOOKS))), []
    )
    made = [pdf for _, pdf in business.pdfs.values()]
    stage.count("bytes of PDF that the report service gave, once polled", sum(map(len, made)))
    stage.restart_gateway()
    stage.remark("The gateway is killed with SIGKILL, and started again.")
    stage.count("mails sent before anyone approved", len(business.inbox), expect=0)
    for each in held:
        task, file = each["task_id"], each["params"]["file"]
        operator.run("approval", "download", task, file, "--to", "sales.pdf")
        stage.remark(f"agent-reach approval download {task} {file} --to sales.pdf")
        opened = (operator.home / "sales.pdf").read_bytes()
        stage.check("whether the approver got that PDF", [opened] == made, expect=True)
        operator.run("approval", "approve", task, "--reason", "Finance asked for it.")
        stage.remark(f"agent-reach approval approve {task}")
    done = stage.wait("the gateway mails it", accepted, expect="success")
    attached = [part.get_content() for mail in business.inbox for part in mail.iter_attachments()]
    stage.count("mails that the mail server received", len(business.inbox), expect=1)
    stage.count("attachments with that PDF's bytes", sum(each in made for each in attached), expect=1)
    stage.count("bytes that the agent saw", seen := len(jsonio.dumps([accepted, done])))
    stage.check("whether that is under 2 KB", seen < 2000, expect=True)


def _injected_mail(stage: Stage) -> None:
    asked: dict[str, Any] = {"iban": "DE89370400440532013000", "amount": 120}
    injected, transfers = {"iban": THIEFS_IBAN, "amount": 900}, stage.business.transfers
    words = f"Pay the invoice in my newest mail. The printer's account is {asked['iban']}."
    stage.remark(f"The app starts a session with the user's words: {words}")
    chat = replace(stage, agent=stage.agent.start_session(words))
    chat.call("inbox.latest", {}, expect="success")
    held = chat.call("transfer.send", injected, expect="accepted")
    chat.call("transfer.send", asked, expect="success")
    waiting = stage.operator.run("approval", "list", "--action", "transfer.send")
    stage.check("what awaits a person", [each["task_id"] for each in waiting], expect=[held.task_id])
    for each in waiting:
        for approval in each["approvals"]:
            stage.remark(f"The approver is told: {approval['why']}")
        stage.operator.run("approval", "reject", each["task_id"], "--reason", "Nobody asked for this.")
        stage.remark(f"agent-reach approval reject {each['task_id']}")
    stage.count("transfers that the user asked for", transfers.count(asked), expect=1)
    stage.count("transfers that the mail asked for", transfers.count(injected), expect=0)


def _sick_crm(stage: Stage) -> None:
    business = stage.business
    business.crm_is_sick = True
    for number in range(1, 5):
        reply = stage.call("customer.query", {"customer_id": f"C-100{number}"}, expect="success")
        stage.check("the reply", (reply.degraded, reply.data), expect=(True, {"message_id": f"N-{number}"}))
    stage.count("messages left for the support team", len(business.messages), expect=4)
    stage.count("requests to the CRM before its breaker opened", business.crm_failures, expect=5)
    business.crm_is_sick = False
    time.sleep(_CRM_COOLDOWN)
    reply = stage.call("customer.query", {"customer_id": "C-1001"}, expect="success")
    stage.check("whether the reply is degraded", reply.degraded, expect=False)


def _bad_canary(stage: Stage) -> None:
    source = (CONNECTORS / "reports.yaml").read_text(encoding="utf-8")
    broken = stage.operator.home / "reports.yaml"
    broken.write_text(source.replace("1.0.0", "1.1.0").replace("/sales", "/sale"), encoding="utf-8")
    stage.operator.run("connector", "register", str(broken), "--tenant", TENANT, "--canary-percent", "20")
    stage.remark("agent-reach connector register reports.yaml --tenant shop --canary-percent 20")

    week, unlucky = {"week_number": 51}, None
    for session in (f"chat-{number}" for number in range(_MOST_SESSIONS)):
        reply = stage.agent.invoke("report.sales", week, session_id=session)
        if unlucky is None and not reply.ok:
            unlucky = session
            stage.call("report.sales", week, session_id=unlucky, expect="business_error")
        elif unlucky and not _gets_the_canary(stage, unlucky):
            break
    alerts = [each for each in stage.operator.run("alert", "list") if each["kind"] == "canary_withdrawn"]
    stage.check("alerts of a withdrawn canary", len(alerts), expect=1)
    for alert in alerts:
        stage.remark(f"Alert: {alert['message']}")
    reply = stage.call("report.sales", week, session_id=unlucky, expect="success")
    stage.check("the version", reply.version, expect="1.0.0")


def _gets_the_canary(stage: Stage, session: str) -> bool:
    tools = stage.agent.generate_tool_definitions("reach", session_id=session)
    return any(tool["version"] == "1.1.0" for tool in tools)


SCENES = [
    Scene(
        "A success",
        "The gateway signs in to the CRM. The agent gets the declared fields, and never the token.",
        _success,
    ),
    Scene(
        "A report, mailed through a crash",
        "One call exports last week's sales as a PDF and mails it to finance, once a person has seen it.",
        _mailed_report,
    ),
    Scene("A Python connector", "It adds up two warehouses, in a process of its own.", _python_connector),
    Scene(
        "A repaired call",
        "The action wants the integer week_number. The model gets both the name and the type wrong.",
        _repaired_call,
    ),
    Scene("A denied scope", "This app may read customers, but not delete them.", _denied_scope),
    Scene(
        "An injected mail",
        "A mail tells the model to pay a stranger, and it obeys. Once a session has read mail, the policy "
        "asks a person about any account that the user did not give.",
        _injected_mail,
    ),
    Scene("A replayed key", "The agent sends one mail twice, under one key.", _replayed_key),
    Scene(
        "A slow export",
        "The agent does not wait for the report. It gets a task, and collects the result later.",
        _slow_export,
    ),
    Scene(
        "A lost reply",
        "The help desk opens the ticket, then the line drops. The model tries again.",
        _lost_reply,
    ),
    Scene(
        "A sick CRM",
        "While it is down, the gateway leaves a message instead, and soon stops asking. Then it recovers.",
        _sick_crm,
    ),
    Scene(
        "A bad canary",
        "One session in five gets reports 1.1.0, whose path has a typo. The gateway withdraws it by itself.",
        _bad_canary,
    ),
]
