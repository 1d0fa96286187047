"""An SMTP server on loopback. Prints its port, then a line of JSON for each mail, until stdin closes."""

import asyncio
import email
import email.policy
import json
import logging
import ssl
import sys
import warnings

from aiosmtpd.smtp import SMTP, AuthResult

logging.disable()
warnings.simplefilter("ignore")
mode = sys.argv[1]
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("cert.pem", "key.pem")


class Handler:
    async def handle_MAIL(self, server, session, envelope, address, options):
        if address.startswith("stranger@"):
            return "550 not one of our senders"
        envelope.mail_from = address
        return "250 OK"

    async def handle_RCPT(self, server, session, envelope, address, options):
        user, domain = address.split("@")
        if domain == "refused.example":
            return user.replace("-", " ") + " refused"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        user = envelope.rcpt_tos[0].split("@")[0]
        if user.isdigit():
            return f"{user} refused"
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        seen = {"to": envelope.rcpt_tos, "headers": dict(mail), "body": mail.get_content()}
        print(json.dumps({**seen, "login": session.authenticated, "hello": session.host_name}), flush=True)
        session.stalls = user == "stall"
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        if getattr(session, "stalls", False):
            await asyncio.Event().wait()
        return "221 Bye"


def login(server, session, envelope, mechanism, data):
    return AuthResult(success=(data.login, data.password) == (b"ada", b"sesame"), handled=False)


def session():
    starttls = tls if mode == "starttls" else None
    return SMTP(
        Handler(),
        hostname="test",
        tls_context=starttls,
        authenticator=login,
        auth_require_tls=bool(starttls),
        enable_SMTPUTF8=mode == "tls",
    )


async def main():
    server = await asyncio.get_running_loop().create_server(session, "127.0.0.1", 0, ssl=tls if mode == "tls" else None)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
