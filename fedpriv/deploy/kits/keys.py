"""The federation's certificate authority, the server's certificate, and the nodes' keys."""

import hashlib
import ipaddress
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedpriv.core import files
from fedpriv.core.errors import FedprivError, on_os_error

_AUTHORITY_LASTS, _SERVER_LASTS = timedelta(days=3653), timedelta(days=731)


def create_authority(certificate: Path, key_file: Path) -> None:
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("fedpriv federation")
    signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    signed = (
        _certificate(name, name, key, _AUTHORITY_LASTS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_certificates, critical=True)
        .sign(key, hashes.SHA256())
    )
    files.write_atomically(key_file, _pem(key, PrivateFormat.OpenSSH), private=True)
    files.write_atomically(certificate, signed.public_bytes(Encoding.PEM))


def issue_server_certificate(authority: Path, authority_key: Path, host: str, out: Path) -> None:
    """Write a new key and its certificate, for `host` and for loopback, into one private file."""
    signer, key = read_private_key(authority_key), ec.generate_private_key(ec.SECP256R1())
    issuer = read_certificate(authority).subject
    names = x509.SubjectAlternativeName(map(_host_name, dict.fromkeys([host, "127.0.0.1"])))
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    signed = (
        _certificate(_name("fedpriv server"), issuer, key, _SERVER_LASTS)
        .add_extension(names, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(signer_id, critical=False)
        .sign(signer, hashes.SHA256())
    )
    both = signed.public_bytes(Encoding.PEM) + _pem(key, PrivateFormat.PKCS8)
    files.write_atomically(out, both, private=True)


def create_node_key(private: Path, public: Path) -> str:
    """Write a new key pair, and return the public half, as one OpenSSH line."""
    key = ec.generate_private_key(ec.SECP384R1())
    line = public_line(key.public_key())
    files.write_atomically(private, _pem(key, PrivateFormat.OpenSSH), private=True)
    files.write_atomically(public, f"{line}\n".encode())
    return line


def public_line(key: ec.EllipticCurvePublicKey) -> str:
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def public_pem(line: str) -> bytes:
    """Return the bytes by which a SuperLink knows a public key."""
    key = serialization.load_ssh_public_key(line.encode())
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def fingerprint(public: str | x509.Certificate) -> str:
    """Return a hash that is short enough to compare over the telephone."""
    content = public.encode() if isinstance(public, str) else public.public_bytes(Encoding.DER)
    digits = hashlib.sha256(content).hexdigest()[:32]
    return "-".join(digits[start : start + 4] for start in range(0, 32, 4))


def read_public_key(path: Path) -> str:
    try:
        key = serialization.load_ssh_public_key(_read(path).strip())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise FedprivError(
            f"{path} is not an ECDSA public key in OpenSSH form.",
            "Use the node.pub of the region's kit. Its node.key never leaves the region.",
        )
    return public_line(key)


def read_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_ssh_private_key(_read(path), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise FedprivError(
            f"{path} is not an ECDSA private key in OpenSSH form.", "Restore it from a copy."
        )
    if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise FedprivError(f"Others may read the private key {path}.", "Run `chmod 600` on it.")
    return key


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(_read(path))
    except ValueError as error:
        raise FedprivError(f"{path} is not a certificate.", "Restore it from a copy.") from error


def _read(path: Path) -> bytes:
    with on_os_error(f"Cannot read {path}", "Check its name and its owner."):
        return path.read_bytes()


def _certificate(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lasts: timedelta
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(public)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # for a node whose clock is behind
        .not_valid_after(now + lasts)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> bytes:
    return key.private_bytes(Encoding.PEM, form, serialization.NoEncryption())
