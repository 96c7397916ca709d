"""TLS 1.3 between the holders of one key, on non-blocking sockets.

Every holder derives the same certificate authority from the key, and trusts no other.
"""

import contextlib
import datetime
import functools
import hashlib
import os
import select
import socket
import ssl
import threading
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from flintml.comm import wire
from flintml.comm.deadline import Deadline

# A key lasts for one fit, so dates would only make the hosts' clocks matter.
_VALID = datetime.datetime(1970, 1, 2), datetime.datetime(9999, 1, 1)
_PEM = serialization.Encoding.PEM


class _Socket(ssl.SSLSocket):
    """A TLS socket that acts as a plain one does: one thread may read while another writes."""

    _turn: threading.Lock

    @classmethod
    def of(cls, sock: socket.socket, context: ssl.SSLContext, server: bool) -> "_Socket":
        try:
            secured: Any = context.wrap_socket(sock.dup(), server, do_handshake_on_connect=False)
        except OSError as error:
            cause = str(error)  # The error's frames would keep the new socket open.
        else:
            secured._turn = threading.Lock()
            return secured
        raise ConnectionResetError(cause)

    def send(self, *args: Any) -> int:
        return self._move(super().send, args)

    def recv_into(self, *args: Any) -> int:
        return self._move(super().recv_into, args)

    def shutdown(self, how: int) -> None:
        socket.socket.shutdown(self, how)  # SSLSocket's would let later bytes go in the clear.

    def close(self) -> None:
        with getattr(self, "_turn", contextlib.nullcontext()):
            super().close()

    def _move(self, move: Any, args: tuple) -> int:
        with self._turn:
            try:
                return move(*args)
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                raise BlockingIOError from None


def secure(sock: socket.socket, key: bytes, deadline: Deadline, server: bool) -> socket.socket:
    """Shake hands, and return a second, encrypted socket for the same connection."""
    secured = _Socket.of(sock, _context(key, server), server)
    try:
        while True:
            try:
                secured.do_handshake()
                return secured
            except ssl.SSLWantReadError:
                wire.wait([(sock, select.POLLIN)], deadline)
            except ssl.SSLWantWriteError:
                wire.wait([(sock, select.POLLOUT)], deadline)
    except BaseException as error:
        secured.close()
        if isinstance(error, ssl.SSLCertVerificationError):
            raise ConnectionRefusedError("the other end does not know this job's key") from None
        raise


@functools.lru_cache(maxsize=4)  # A rank has two keys, and can both call and listen.
def _context(key: bytes, server: bool) -> ssl.SSLContext:
    authority, certificate, private_key = _credentials(key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.sslsocket_class = _Socket
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    if server:
        context.num_tickets = 0
    context.load_verify_locations(cadata=authority)
    # OpenSSL takes a private key only by its path. Pipes keep it off the disk.
    with _pipe_of(certificate) as public, _pipe_of(private_key) as private:
        context.load_cert_chain(f"/dev/fd/{public.fileno()}", f"/dev/fd/{private.fileno()}")
    return context


@functools.lru_cache(maxsize=2)
def _credentials(key: bytes) -> tuple[str, bytes, bytes]:
    """The authority's certificate, a member's, and the private key of both, as PEM."""
    number = int.from_bytes(hashlib.sha256(key).digest()[:31], "big")  # within the curve's order
    private = ec.derive_private_key(number + 1, ec.SECP256R1())

    def certify(subject: str) -> bytes:
        issuer, own = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("fit", subject))
        builder = x509.CertificateBuilder(issuer, own, private.public_key(), 1, *_VALID)
        builder = builder.add_extension(x509.BasicConstraints(own == issuer, None), critical=True)
        return builder.sign(private, hashes.SHA256()).public_bytes(_PEM)

    form = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return certify("fit").decode(), certify("member"), private.private_bytes(_PEM, *form)


def _pipe_of(data: bytes) -> Any:
    reader, writer = os.pipe()
    with open(writer, "wb") as file:
        file.write(data)
    return open(reader, "rb")
