import base64
import email
import email.policy
from contextlib import AsyncExitStack
from functools import partial

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_reach.connectors.smtp.draft import InvalidMail, draft_of, mailbox_of
from agent_reach.connectors.smtp.manifest import SmtpManifest
from agent_reach.connectors.smtp.mime import rendered
from tests.connectors.last_step import assert_checked_in_last_step
from tests.connectors.manuals import action, documented, health, register
from tests.connectors.smtp_support import FIELDS, HELLO, TRUST, mail_server, manifest
from tests.support.gateway import AdminRefused
from tests.support.proxy import LOGIN, proxy_server
from tests.support.traces import request_of

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")


@pytest.fixture
async def serve():
    async with AsyncExitStack() as stack:
        yield partial(mail_server, stack)


@pytest.fixture
async def box(serve, shop, upstream):
    box = await serve()
    await register(shop, manifest(box.relay.port, action("send", *FIELDS, attachment_origins=[upstream.url])))
    return box


async def test_the_documented_manifest_sends_over_starttls(shop, serve):
    box = await serve("starttls")
    await shop.credential("mail-login", "shop:pass:word")
    await register(shop, documented("smtp") | {"host": "127.0.0.1", "port": box.relay.port, "egress": TRUST})
    params = {"to": ["李雷 <li@example.com>"], "subject": "订单已发货", "text": "您好\n.\n再见"}

    reply = await shop.invoke(
        "mail.send", params | {"attachments": [{"filename": "清单.csv", "text": "茶,2"}]}
    )

    assert reply.status == "success", reply
    [mail] = box.mails
    assert reply.data == {
        "message_id": f"<{reply.task_id}@example.com>",
        "recipients": ["li@example.com"],
        "server_reply": "Queued as 42",
    }
    assert (mail["Message-ID"], mail["Subject"]) == (reply.data["message_id"], "订单已发货")
    assert (mail["From"], mail["To"]) == ("客服 <support@example.com>", "李雷 <li@example.com>")
    assert reply.trace_id in mail["traceparent"]
    assert mail.get_body().get_content() == "您好\r\n.\r\n再见"
    assert [(a.get_filename(), a.get_content()) for a in mail.iter_attachments()] == [("清单.csv", "茶,2")]
    assert box.logins == [(b"shop", b"pass:word")]
    shown = await request_of(shop, reply)
    assert shown["headers"] == {"MAIL FROM": "support@example.com", "RCPT TO": "li@example.com"} | {
        name: mail[name] for name in ("From", "To", "Subject", "Message-ID", "traceparent")
    }
    assert shown["body"] == "您好\n.\n再见\n\n[attachment 清单.csv]"


async def test_it_sends_through_a_proxy_with_a_login(shop, serve, tmp_path):
    box = await serve()
    await shop.credential("proxy", LOGIN)
    with proxy_server(tmp_path) as proxy:
        egress = {"proxy": proxy.url, "proxy_credential": "proxy"}
        await register(shop, manifest(box.relay.port, egress=egress))
        assert ((await shop.invoke("send", HELLO)).status, len(box.mails)) == ("success", 1)
        assert set(proxy.asked()) == {f"CONNECT 127.0.0.1:{box.relay.port}"}


def test_a_manifest_names_every_place_and_credential_that_it_uses():
    mail = SmtpManifest.model_validate(documented("smtp") | {"egress": {"client_certificate": "key"}})
    origins = [each.origin for each in mail.endpoints()]
    assert origins == ["smtp://smtp.example.com:587", "https://files.example.com:443"]
    assert (mail.credential_names(), mail.touches_host) == (["key", "mail-login"], False)


async def test_implicit_tls_keeps_its_connection_until_the_login_changes(shop, serve):
    box = await serve("implicit")
    await shop.credential("login", "pass:word")
    auth = {"credential": "login", "username": "shop"}
    await register(shop, manifest(box.relay.port, tls="implicit", egress=TRUST, auth=auth))
    for subject in "ab":
        assert (await shop.invoke("send", HELLO | {"subject": subject})).status == "success"
    assert box.relay.connections == 1

    await shop.credential("login", "wrong-one")
    reply = await shop.invoke("send", HELLO)
    assert (reply.status, reply.error.code, len(box.mails)) == ("system_error", "upstream_auth", 2)


@pytest.mark.parametrize(
    ("offered", "asked", "said"),
    [("none", None, "STARTTLS"), ("starttls", None, "not trusted"), ("implicit", "implicit", "not trusted")],
)
async def test_nothing_is_sent_without_trusted_tls(shop, serve, offered, asked, said):
    box = await serve(offered)
    await shop.credential("login", "shop:pass:word")
    await register(shop, manifest(box.relay.port, tls=asked, auth={"credential": "login"}))
    reply = await shop.invoke("send", HELLO)
    assert (reply.status, box.logins, box.mails) == ("system_error", [], [])
    assert said in reply.error.message
    await box.relay.until_idle()


async def test_copies_html_and_files(shop, box, upstream):
    pdf = bytes(range(256)) * 8000
    upstream.on("/f/报告.pdf", lambda _: web.Response(body=pdf, content_type="application/pdf"))
    files = [
        {"url": f"{upstream.url}/f/%E6%8A%A5%E5%91%8A.pdf?sig=a%2Fb"},
        {"filename": "../dot.png", "base64": base64.encodebytes(pdf[:200]).decode()},
    ]
    more = {"cc": ['"Han, Mei" <han@例子.com>'], "bcc": "boss@example.com", "html": "<b>好</b>"}

    assert (await shop.invoke("send", HELLO | more | {"attachments": files})).status == "success"

    [mail], [envelope] = box.mails, box.envelopes
    assert envelope.rcpt_tos == ["li@example.com", "han@xn--fsqu00a.com", "boss@example.com"]
    assert b"boss" not in envelope.content.partition(b"\r\n\r\n")[0]
    assert mail["Cc"].addresses[0].display_name == "Han, Mei"
    assert [mail.get_body([form]).get_content() for form in ("plain", "html")] == ["Hello", "<b>好</b>"]
    assert [(a.get_filename(), a.get_content_type(), a.get_content()) for a in mail.iter_attachments()] == [
        ("报告.pdf", "application/pdf", pdf),
        ("dot.png", "image/png", pdf[:200]),
    ]
    assert upstream.received[0].request.raw_path.endswith("?sig=a%2Fb")


@pytest.mark.parametrize(
    "url",
    [
        "https://files.example.com.other.example/a",
        "https://files.example.com@other.example/a",
        "https://files.example.com:8443/a",
        "http://files.example.com/a",
        "file:///a",
        "//files.example.com/a",
    ],
)
def test_only_listed_origins_pass(url):
    origins = ["https://files.example.com:443"]
    assert draft_of(HELLO | {"attachments": {"url": "https://files.example.com/a"}}, origins).attachments
    with pytest.raises(InvalidMail, match="only from"):
        draft_of(HELLO | {"attachments": {"url": url}}, origins)


async def test_bad_params_are_refused_before_anything_is_sent(shop, box):
    for bad in (
        {"subject": "Hi\r\nBcc: x@example.com"},
        {"to": "li@example.com>\r\nRCPT TO:<x@example.com"},
        {"to": "x@other.example, li@example.com"},
        {"to": "Li\u2028Lei <li@example.com>"},
        {"to": []},
        {"to": [f"u{n}@example.com" for n in range(101)]},
        {"attachments": [{"filename": "a\nb", "text": ""}]},
        {"attachments": [{"filename": "a", "base64": "not base64!"}]},
        {"attachments": [{"filename": "a", "text": "", "content_type": "a/b\nX: y"}]},
    ):
        assert (await shop.invoke("send", HELLO | bad)).error.code == "invalid_params", bad
    assert box.relay.connections == 0


LINES = st.lists(st.sampled_from([*'a 订😀"\\,<;.:', "=?utf-8?q?x=0D=0ABcc:_x?=", "long" * 9]), max_size=6)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(LINES.map(lambda parts: f"a{''.join(parts)}z"))
def test_any_line_stays_in_its_header(line):
    quoted = line.replace("\\", "\\\\").replace('"', '\\"')
    name = line.replace("\\", "")
    fields = {"to": f'"{quoted}" <li@example.com>', "subject": line}
    draft = draft_of(fields | {"attachments": {"filename": name, "text": ""}}, [])
    [raw], _ = rendered(draft, mailbox_of("a@example.com", "from"), "<1@example.com>", {"traceparent": "00"})
    mail = email.message_from_bytes(raw, policy=email.policy.default)
    assert raw.isascii() and max(map(len, raw.split(b"\r\n"))) <= 998
    assert len(mail.keys()) == 8
    assert mail["Subject"] == line
    assert [each.addr_spec for each in mail["To"].addresses] == ["li@example.com"]


async def test_fields_are_mapped_and_only_declared_params_count(shop, serve):
    box = await serve()
    message = {"to": "'ops@example.com'", "subject": "join(' ', ['Order', params.id])"}
    await register(shop, manifest(box.relay.port, action("send", "id", "body", message=message)))
    await shop.invoke("send", {"id": "7", "body": "Late", "bcc": "x@example.com", "from": "x@example.com"})
    await shop.invoke("send", {"id": "7", "body": "Late"})
    assert {(e.mail_from, *e.rcpt_tos) for e in box.envelopes} == {("shop@example.com", "ops@example.com")}
    assert (box.mails[0]["Subject"], box.mails[0].get_content()) == ("Order 7", "Late")


async def test_an_unknown_recipient_stops_the_mail_for_everybody(shop, box):
    reply = await shop.invoke("send", HELLO | {"cc": ["nobody@example.com", "nobody2@example.com"]})
    assert (reply.status, box.mails) == ("business_error", [])
    assert reply.error.details == {"refused": ["nobody@example.com", "nobody2@example.com"]}
    assert (await shop.invoke("send", HELLO)).status == "success"
    assert [each.rcpt_tos for each in box.envelopes] == [["li@example.com"]]


async def test_a_mail_that_is_put_off_is_tried_again(shop, box):
    box.verdicts = ["451 Try again"]
    assert ((await shop.invoke("send", HELLO)).status, len(box.mails)) == ("success", 1)


async def test_a_connection_lost_before_the_end_is_tried_again(shop, box):
    box.relay.lose_reply_after(b"DATA\r\n")
    assert (await shop.invoke("send", HELLO)).status == "success"
    assert (len(box.mails), box.relay.connections) == (1, 2)


async def test_the_health_check_logs_in_and_sends_nothing(shop, serve):
    box = await serve()
    await shop.credential("login", "shop:pass:word")
    await register(shop, manifest(box.relay.port, auth={"credential": "login"}, health_check={}))
    assert (await health(shop), box.mails) == ("ok", [])
    await shop.credential("login", "shop:wrong-one")
    assert await health(shop) == "failed"


async def test_the_doctor_reaches_attachments_without_the_mail_servers_egress(shop, serve, upstream):
    port = (await serve()).relay.port
    send = action("send", *FIELDS, attachment_origins=[upstream.url])
    await register(shop, manifest(port, send, egress={"backups": [f"127.0.0.1:{port}"]}))
    steps = (await shop.admin("POST", "connectors/it/doctor", tenant=shop.name))["steps"]
    assert [f":{port} " in step["detail"] for step in steps if step["step"] == "connect"] == [
        True,
        True,
        False,
    ]


async def test_mistakes_in_a_manifest_are_named(shop):
    for keys, said in [
        ({"host": "smtp.example.com:587"}, "host alone"),
        ({"from": "shop"}, "not one mail address"),
        ({"send": action("send", "subject")}, "no recipient"),
        ({"send": action("send", "to", effect="idempotent")}, "arrives again"),
        ({"send": action("send", "to", message={"text": "params.txt"})}, "txt"),
        ({"send": action("send", "to", attachment_origins=["https://example.com/files"])}, "no path"),
    ]:
        with pytest.raises(AdminRefused, match=said):
            await register(shop, manifest(25, **keys))


@pytest.mark.parametrize("tls", ["none", "starttls"])
async def test_the_deadline_is_checked_with_the_final_dot(serve, tls):
    box = await serve(tls)
    keys = {"tls": tls, "egress": TRUST} if tls == "starttls" else {}
    await assert_checked_in_last_step(manifest(box.relay.port, **keys), HELLO, lambda: len(box.mails))
