"""aiosmtpd on loopback. It prints each mail that it takes as a line of JSON."""

import asyncio
import email
import email.policy
import json
import ssl
import sys

from aiosmtpd.smtp import SMTP, AuthResult

CERTIFICATE, KEY, PASSWORD, STARTTLS_PORT, TLS_PORT, PLAIN_PORT = sys.argv[1:]


class Printer:
    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        mail = {
            "to": envelope.rcpt_tos,
            "headers": {name: str(value) for name, value in message.items()},
            "text": message.get_content(),
            "tls": server.transport.get_extra_info("ssl_object") is not None,
            "login": bool(session.authenticated),
        }
        print(json.dumps(mail), flush=True)
        return "250 OK"


def check_login(server, session, envelope, mechanism, given):
    """A refusal echoes the password, as a careless server's may."""
    if (given.login, given.password) == (b"cede", PASSWORD.encode()):
        return AuthResult(success=True)
    return AuthResult(success=False, handled=False, message=f"535 5.7.8 {given.password.decode()} is wrong")


async def listen(port, wrapper=None, **options):
    def converse():
        return SMTP(Printer(), hostname="localhost", authenticator=check_login, **options)

    return await asyncio.get_running_loop().create_server(converse, "127.0.0.1", int(port), ssl=wrapper)


async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(CERTIFICATE, KEY)
    servers = [
        await listen(STARTTLS_PORT, tls_context=context, require_starttls=True, auth_required=True),
        await listen(TLS_PORT, context, auth_required=True, auth_require_tls=False),
        await listen(PLAIN_PORT, auth_require_tls=False),
    ]
    print("listening", flush=True)
    await asyncio.gather(*(server.serve_forever() for server in servers))


asyncio.run(main())
