"""A certificate authority that writes PEM files."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, folder, name="ca"):
        self._folder, self._key = folder, ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.path = folder / f"{name}.pem"
        self.path.write_bytes(self._sign(self._name, self._key, x509.BasicConstraints(True, None), usage))

    def _sign(self, subject, key, *extensions):
        now, public = datetime.now(UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - timedelta(1), now + timedelta(1)
        )
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), False)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = builder.add_extension(issuer, False)
        for extension in extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, stem, *names):
        """The paths of a new certificate and its key. The names are URIs, DNS names or 127.0.0.1."""
        key, cert_path, key_path = ec.generate_private_key(ec.SECP256R1()), f"{stem}.crt", f"{stem}.key"
        alternatives = [x509.SubjectAlternativeName([_alternative(name) for name in names])] if names else []
        certificate = self._sign(x509.Name.from_rfc4514_string(f"CN={stem}"), key, *alternatives)
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self._folder / cert_path).write_bytes(certificate)
        (self._folder / key_path).write_bytes(private)
        return self._folder / cert_path, self._folder / key_path

    def server(self):
        return self.issue("server", "localhost", "127.0.0.1")

    def http_client(self, identity=None):
        context = ssl.create_default_context(cafile=self.path)
        if identity:
            context.load_cert_chain(*identity)
        return context

    def grpc_client(self, identity=None):
        cert, key = (path.read_bytes() for path in identity) if identity else (None, None)
        return grpc.ssl_channel_credentials(self.path.read_bytes(), key, cert)


def _alternative(name):
    if name == "127.0.0.1":
        return x509.IPAddress(ip_address(name))
    return x509.UniformResourceIdentifier(name) if "://" in name else x509.DNSName(name)
