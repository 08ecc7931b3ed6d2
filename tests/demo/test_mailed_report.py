"""A report is exported, polled for, approved and mailed with manifests alone, through two crashes."""

import asyncio
import json
import random
from email import message_from_bytes, policy

import pytest
from aiohttp import web
from aiosmtpd.smtp import SMTP

from tests.support.gateway import new_tenant
from tests.support.services import free_port
from tests.support.upstream import answer, eventually

PDF = b"%PDF-1.7\n" + random.Random(1).randbytes(5_000_000)
REPORTS = """
kind: http
name: reports
version: 1.0.0
base_url: %s
auth: {type: bearer, credential: login}
actions:
  - name: report.start
    description: Make a week's report.
    input_schema: {type: object, properties: {week: {type: integer}}, required: [week]}
    request: {method: POST, path: /reports}
    deferred:
      poll:
        action: report.status
        params: "header('Location')"
        done: "data.state == 'done' || data.file != `null`"
        failed: "data.state == 'failed'"
        interval: 0.1
  - name: report.status
    description: How a job stands.
    input_schema: {type: object, properties: {job: {type: string}}, required: [job]}
    request: {method: GET, path: "/jobs/{job}"}
  - name: report.download
    description: A finished report.
    input_schema: {type: object, properties: {id: {type: string}}, required: [id]}
    request: {method: GET, path: "/documents/{id}"}
"""
MAIL = """
kind: smtp
name: mail
version: 1.0.0
host: 127.0.0.1
port: %d
tls: none
from: reports@example.com
actions:
  - name: mail.send
    description: Mail a file.
    input_schema: {type: object, properties: {to: {type: string}, file: {type: string}}, required: [to, file]}
    message: {subject: "'Sales'", text: "'See the attachment.'", attachments: "[{file: params.file}]"}
    approval: true
"""
WORKFLOW = """
kind: workflow
name: weekly
version: 1.0.0
actions:
  - name: report.mail
    description: Mail a week's report to finance.
    input_schema: {type: object, properties: {week: {type: integer}}, required: [week]}
    steps:
      - {id: %s, action: report.start, params: "{week: params.week}"}
      %s
      - {id: mail, action: mail.send, params: "{to: 'finance@example.com', file: steps.pdf.file}"}
"""
DOWNLOAD = """- {id: pdf, action: report.download, params: "{id: steps.job.document}"}"""


@pytest.fixture
async def mail_server():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(message_from_bytes(envelope.original_content, policy=policy.default))
            return "250 Queued"

    inbox = Inbox()
    loop = asyncio.get_running_loop()
    async with await loop.create_server(
        lambda: SMTP(inbox, hostname="localhost"), "127.0.0.1", free_port()
    ) as server:
        yield server.sockets[0].getsockname()[1], inbox


@pytest.mark.parametrize("third_request", [False, True])
async def test_the_mail_arrives_once_with_the_bytes_that_were_approved(
    own_gateway, upstream, mail_server, third_request
):
    (port, inbox), gateway, session = mail_server, own_gateway(), {"token": "the-first-token-of-the-login"}

    def signed_in(step):
        def handle(got):
            known = got.headers.get("Authorization") == f"Bearer {session['token']}"
            return (step if known else answer({}, 401))(got)

        return handle

    def pdf(_):
        named = {"Content-Disposition": 'attachment; filename="week-51.pdf"'}
        return web.Response(body=PDF, content_type="application/pdf", headers=named)

    async def crash():
        gateway.kill()
        await asyncio.to_thread(gateway.start)

    upstream.on("/login", lambda _: {"access_token": session["token"], "expires_in": 3600})
    upstream.on("/reports", signed_in(answer({}, 202, {"Location": f"{upstream.url}/jobs/J1"})))
    upstream.on("/jobs/J1", signed_in(answer({"state": "running"})))
    upstream.on("/documents/D1", signed_in(pdf))
    async with new_tenant(gateway, upstream) as shop:
        login = {
            "token_url": f"{upstream.url}/login",
            "client_id": "gateway",
            "client_secret": "s3cret-of-client",
        }
        await shop.credential("login", {"type": "oauth2_client_credentials", **login})
        await shop.register_file("reports.yaml", REPORTS % upstream.url)
        await shop.register_file("mail.yaml", MAIL % port)
        await shop.register_file(
            "weekly.yaml", WORKFLOW % (("job", DOWNLOAD) if third_request else ("pdf", ""))
        )

        order = {"action": "report.mail", "params": {"week": 51}, "mode": "async"}
        _, accepted = await shop.request("POST", "/v1/invoke", json=order)
        await upstream.arrival(2, "/jobs/J1")
        await crash()
        await upstream.arrival(len(upstream.at("/jobs/J1")) + 1, "/jobs/J1")
        # The login lapses while the job runs.
        session["token"] = "the-second-token-of-the-login"
        upstream.on(
            "/jobs/J1", signed_in(answer({"state": "done", "document": "D1"}) if third_request else pdf)
        )

        [held] = await eventually(lambda: shop.admin("GET", "approvals", tenant=shop.name))
        file_id = held["params"]["file"].rpartition("/")[2]
        address = f"{gateway.admin_url}/admin/v1/approvals/{held['task_id']}/files/{file_id}"
        async with shop.http.get(
            address, headers={"Authorization": f"Bearer {gateway.admin_token}"}
        ) as opened:
            assert (await opened.read() == PDF, inbox) == (True, [])
        await crash()
        await shop.admin("POST", f"approvals/{held['task_id']}/approve", {})
        ended = await shop.task(accepted["task_id"], wait=30)

    assert (ended["state"], len(upstream.at("/reports")), len(inbox)) == ("SUCCEEDED", 1, 1)
    [attachment] = inbox[0].iter_attachments()
    assert (attachment.get_filename(), attachment.get_content() == PDF) == ("week-51.pdf", True)
    assert len(json.dumps([accepted, ended])) < 2000
