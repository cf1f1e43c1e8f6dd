"""The certificates that replay.toml gives for servers which ask their clients for one."""

import os
import ssl
from typing import NoReturn

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError


def _has_password() -> NoReturn:
    raise OSError("the key has a password")


def checked_files(project: Project) -> dict[str, tuple[str, str]]:
    """Returns the paths of a certificate and its key, by the server's address."""
    files = {}
    for entry in project.config.network.client_certificates:
        names = entry.certificate, entry.key or entry.certificate
        certificate, key = (str(project.root / os.path.expanduser(name)) for name in names)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(certificate, key, _has_password)
        except OSError as error:
            raise InputError(
                f"the client certificate for {entry.address} cannot be loaded from "
                f"{' and '.join(dict.fromkeys((certificate, key)))}: {error.strerror or error}. Under "
                "[[network.client_certificates]], name a PEM certificate and its key, with no password."
            ) from None
        files[entry.address] = certificate, key
    return files
