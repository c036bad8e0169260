"""Uses a folder that the `authority` fixture has made."""

import grpc


def credentials(folder, client=True):
    names = ("ca", "key", "cert") if client else ("ca",)
    return grpc.ssl_channel_credentials(*((folder / f"{n}.pem").read_bytes() for n in names))


def settings(folder, ca="ca_file"):
    files = {ca: "ca", "cert_file": "cert", "key_file": "key"}
    return "".join(f'{setting} = "{folder}/{name}.pem"\n' for setting, name in files.items())
