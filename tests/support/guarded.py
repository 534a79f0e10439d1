"""Certificates, tokens, and the clients that show them."""

import datetime
import ipaddress
import signal
import subprocess

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.processes import BUILD, SANITIZED, TIMEOUT
from support.stock import Client, services

ROLES = ["read", "train", "admin"]
LOOPBACK = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))


def certify(directory, name, issuer=None, host=LOOPBACK, days=(-1, 1)):
    """Writes NAME.pem and NAME.key. Without an issuer it is an authority, and the result is an issuer."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    begin, end = (datetime.datetime.now(datetime.UTC) + datetime.timedelta(n) for n in days)
    builder = x509.CertificateBuilder(
        issuer_name, subject, key.public_key(), x509.random_serial_number(), begin, end
    ).add_extension(x509.BasicConstraints(not issuer, None), critical=True)
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([host]), critical=False)
    certificate = builder.sign(issuer_key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (directory / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (directory / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


class Secrets:
    """A directory of them. The token in the file ROLE is ROLE-secret."""

    def __init__(self, directory):
        self.directory = directory
        authority, other = certify(directory, "ca"), certify(directory, "other-ca")
        certify(directory, "good", authority)
        certify(directory, "untrusted", other)
        certify(directory, "expired", authority, days=(-2, -1))
        certify(directory, "misnamed", authority, x509.DNSName("elsewhere.invalid"))
        for name in [*ROLES, "wrong"]:
            (directory / name).write_text(f"{name}-secret\n")

    def __truediv__(self, name):
        return self.directory / name

    def token_flags(self):
        return [f"--{role}-tokens={self / role}" for role in ROLES]

    def tls_flags(self, name="good", mutual=False):
        flags = [f"--tls-cert={self / name}.pem", f"--tls-key={self / name}.key"]
        return flags + [f"--tls-client-ca={self / 'ca.pem'}"] * mutual

    def variables(self, token=None, certificate=None, ca="ca"):
        """The environment of a library client."""
        files = dict(PS_TOKEN_FILE=token, PS_TLS_CA=ca and f"{ca}.pem")
        if certificate:
            files |= dict(PS_TLS_CERT=f"{certificate}.pem", PS_TLS_KEY=f"{certificate}.key")
        return {name: self / file for name, file in files.items() if file}

    def stock(self, shard, token=None, certificate=None, ca="ca"):
        """A stock client, to be used in a `with`."""
        own = [(self / f"{certificate}.{end}").read_bytes() for end in ("key", "pem") if certificate]
        roots = ca and grpc.ssl_channel_credentials((self / f"{ca}.pem").read_bytes(), *own)
        return Bearer(shard.address, roots, token)


class Bearer(Client, grpc.UnaryUnaryClientInterceptor):
    def __init__(self, address, credentials, token):
        super().__init__(address)
        if credentials:
            self.channel.close()
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            self.channel = grpc.secure_channel(address, credentials, options)
        self.metadata = [("authorization", f"Bearer {token}-secret")] if token else []
        self.stub = services.ParameterServerStub(grpc.intercept_channel(self.channel, self))

    def intercept_unary_unary(self, proceed, details, request):
        return proceed(details._replace(metadata=self.metadata), request)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.channel.close()


class Caller:
    """A program that uses the library; see caller.c. Keywords are its environment."""

    def __init__(self, processes, servers, prefix=(), **variables):
        if SANITIZED:  # then gRPC is the program's, and the library leaves its log alone
            variables["GRPC_VERBOSITY"] = "NONE"
        self.process = processes.start(
            *prefix,
            BUILD / "tests/service/caller",
            **dict(PS_SERVERS=servers, PS_TIMEOUT=TIMEOUT) | variables,
        )

    def begin(self, word):
        print(word, file=self.process.stdin, flush=True)

    def outcome(self):
        """The name of the status; and the message, or else the value that was last read."""
        status, _, message = self.process.stdout.readline().strip().partition(" ")
        return status, message

    def attempt(self, word):
        self.begin(word)
        return self.outcome()

    def do(self, words):
        for word in words.split():
            status, message = self.attempt(word)
            assert status == "PS_OK", (word, message)
        return float(message)

    def close(self):
        """Also checks that the library has printed nothing."""
        printed = self.process.communicate(timeout=TIMEOUT)
        assert printed == ("", ""), printed
        assert self.process.returncode == 0


def await_line(shard, words):
    for line in shard.process.stderr:
        shard.log += line
        if words in line:
            return line
    raise AssertionError(f"psd never said {words!r}: {shard.log}")


def reload(shard):
    """Returns what psd says of it."""
    shard.process.send_signal(signal.SIGHUP)
    return await_line(shard, " reload")


def isolated(source, target):
    """Begins a command line that has its own mount namespace, with `source` in place of `target`."""
    script = 'mount --no-mtab --bind "$1" "$2" && shift 2 && exec "$@"'
    command = [
        "/usr/bin/env",
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        source,
        target,
    ]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("mount namespaces are not allowed here")
    return command
