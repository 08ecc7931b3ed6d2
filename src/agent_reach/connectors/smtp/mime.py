"""A draft as the 7-bit text that any mail server takes.

This uses `email`'s older classes. The newer ones decode `=?…?=` in the text that they are given, which
turns a harmless line into one with line breaks.
"""

import mimetypes
from email.encoders import encode_base64
from email.header import Header
from email.message import Message
from email.mime.base import MIMEBase
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.policy import compat32
from email.utils import formataddr, formatdate

from agent_reach.connectors.smtp.draft import MEDIA_TYPE, Attachment, Draft, Mailbox

# Headers are folded here, so the generator leaves them as they are.
_POLICY = compat32.clone(linesep="\r\n", max_line_length=0)


def rendered(draft: Draft, sender: Mailbox, message_id: str, trace: dict[str, str]) -> bytes:
    bodies = [MIMEText(_crlf(draft.text), "plain", "utf-8")] if draft.text or not draft.html else []
    if draft.html:
        bodies.append(MIMEText(_crlf(draft.html), "html", "utf-8"))
    mail: Message = bodies[0] if len(bodies) == 1 else MIMEMultipart("alternative", None, bodies)
    if draft.attachments:
        mail = MIMEMultipart("mixed", None, [mail, *map(_part, draft.attachments)])
    for name, people in {
        "From": [sender],
        "To": draft.to,
        "Cc": draft.cc,
        "Reply-To": draft.reply_to,
    }.items():
        if people:
            mail[name] = ",\n ".join(map(_mailbox, people))
    mail["Subject"] = draft.subject if _is_plain(draft.subject) else _encoded(draft.subject)
    mail["Date"] = formatdate(localtime=True)
    mail["Message-ID"] = message_id
    for name, text in trace.items():
        mail[name] = text
    return mail.as_bytes(policy=_POLICY)


def _crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text and len(text) < 900


def _encoded(text: str) -> str:
    return Header(text, "utf-8", header_name="Reply-To").encode()


def _mailbox(mailbox: Mailbox) -> str:
    return formataddr(mailbox) if _is_plain(mailbox.name) else f"{_encoded(mailbox.name)} <{mailbox.address}>"


def _part(attachment: Attachment) -> Message:
    name = attachment.filename
    guessed, compression = mimetypes.guess_type(f"/{name}")
    media = attachment.content_type or (None if compression else guessed) or ""
    if not MEDIA_TYPE.fullmatch(media):
        media = "text/plain" if attachment.charset else "application/octet-stream"
    part = MIMEBase(*media.split("/"))
    if attachment.charset:
        part.set_param("charset", attachment.charset)
    part.add_header(
        "Content-Disposition", "attachment", filename=name if _is_plain(name) else ("utf-8", "", name)
    )
    part.set_payload(attachment.content)
    encode_base64(part)
    return part
