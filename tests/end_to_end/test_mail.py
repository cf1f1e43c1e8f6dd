"""smtplib against a real mail server, which is stopped before the replay."""

import pytest

from tests.support import services
from tests.support.services import PASSWORD, reproduces

AGENT = """
    import io, smtplib, ssl, zipfile
    from email.message import EmailMessage
    from email.utils import formatdate, make_msgid

    def refund_mail():
        mail = EmailMessage()
        mail["From"], mail["To"], mail["Subject"] = "help@shop.test", "ann@shop.test", "Für Zoë"
        mail["Date"], mail["Message-ID"] = formatdate(localtime=True), make_msgid()
        mail.set_content("We have refunded 10 euros.\\n.\\nGoodbye")
        mail.add_attachment(b"\\xff%PDF total 10", "application", "pdf", filename="receipt.pdf")
        with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("login.txt", "password: " + os.environ["SMTP_PASSWORD"])
        mail.add_attachment(packed.getvalue(), "application", "zip", filename="login.zip")
        return mail

    way, port, context = os.environ["WAY"], int(os.environ["PORT"]), ssl.create_default_context()
    opening = smtplib.SMTP_SSL if way == "tls" else smtplib.SMTP
    with opening("localhost", port, **{"context": context} if way == "tls" else {}) as client:
        if way == "starttls":
            client.starttls(context=context)
        client.ehlo()
        client.user, client.password = "help", os.environ["SMTP_PASSWORD"]
        client.auth(*("LOGIN", client.auth_login) if way == "plain" else ("PLAIN", client.auth_plain))
        print(client.send_message(refund_mail(), to_addrs=["ann@shop.test", "x@other.test"]))
"""


def start(project, server, way):
    running = services.Mail(server.certificate_file("localhost"), way)
    project.env |= {"WAY": way, "PORT": str(running.port), "SMTP_PASSWORD": PASSWORD}
    return running


@pytest.mark.parametrize("way", ["plain", "starttls", "tls"])
def test_a_mail_is_sent_once_and_reproduces(direct, backend, server, way):
    with start(direct, server, way) as mail:
        recording = direct.record_python(AGENT)
        assert "No such user" in recording.stdout
        report = reproduces(direct, recording, mail)
    assert "REPLAY_SECRET" in direct.events("mail")[-2]["mail"]["parts"][2]["members"]["login.txt"]
    assert [envelope.rcpt_tos for envelope in mail.received] == [["ann@shop.test"]]
    assert [e["subject"] for e in report["effects"]] == ["mail to ann@shop.test,x@other.test"]


def test_a_changed_mail_is_located_by_header_and_part(direct, server):
    with start(direct, server, "starttls"):
        direct.record_python(AGENT)
    for old, new in [
        ("10 euros", "99 euros"),
        ("total 10", "total 77"),
        ("Für", "An"),
        ('["ann', '["bob'),
    ]:
        direct.edit("agent.py", old, new)
    assert {divergence["cause"] for divergence in direct.diverges()} >= {
        "mail header subject changed", "mail parts[0].content changed", "mail parts[1].content changed",
        "mail address changed",
    }  # fmt: skip


def test_a_mail_that_is_sent_twice_is_flagged(direct, server):
    with start(direct, server, "plain"):
        direct.record_python(AGENT + "        client.send_message(refund_mail())\n" * 2)
    assert [flag["kind"] for flag in direct.show()["flags"]] == ["duplicated_write"]
