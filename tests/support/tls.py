"""Makes the `authority` fixture's CA, and uses the folder that the fixture has made."""

import ssl

import grpc
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization


def plain_ca():
    """It states no key usage, like one from `openssl req -x509`."""
    model = trustme.CA()
    key_pem = model.private_key_pem.bytes()
    key = serialization.load_pem_private_key(key_pem, None)
    full = x509.load_pem_x509_certificate(model.cert_pem.bytes())
    builder = x509.CertificateBuilder(
        full.issuer,
        full.subject,
        key.public_key(),
        full.serial_number,
        full.not_valid_before_utc,
        full.not_valid_after_utc,
        [each for each in full.extensions if not isinstance(each.value, x509.KeyUsage)],
    )
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return trustme.CA.from_pem(pem, key_pem)


def context(folder, side=ssl.PROTOCOL_TLS_CLIENT):
    result = ssl.SSLContext(side)
    result.load_verify_locations(folder / "ca.pem")
    result.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    return result


def credentials(folder, client=True):
    names = ("ca", "key", "cert") if client else ("ca",)
    return grpc.ssl_channel_credentials(*((folder / f"{n}.pem").read_bytes() for n in names))


def settings(folder, ca="ca_file"):
    files = {ca: "ca", "cert_file": "cert", "key_file": "key"}
    return "".join(f'{setting} = "{folder}/{name}.pem"\n' for setting, name in files.items())
