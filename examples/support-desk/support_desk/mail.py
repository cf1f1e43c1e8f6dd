"""Mail to customers."""

import smtplib
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from support_desk import settings


def send(to: str, subject: str, text: str) -> None:
    mail = EmailMessage()
    mail["From"] = "help@shop.test"
    mail["To"] = to
    mail["Subject"] = subject
    mail["Date"] = formatdate()
    mail["Message-ID"] = make_msgid(domain="shop.test")
    mail.set_content(text)
    with smtplib.SMTP(settings.SMTP_HOST, settings.SMTP_PORT, timeout=30) as smtp:
        smtp.send_message(mail)
