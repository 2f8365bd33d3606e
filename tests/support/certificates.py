"""Certificate files for servers and clients."""

import trustme


class Authority:
    def __init__(self, folder, name):
        self._folder = folder
        self._ca = trustme.CA()
        self.file = folder / f"{name}.crt"
        self._ca.cert_pem.write_to_path(self.file)

    def issue(self, stem, *names, **details):
        """The paths of a new certificate and of its key."""
        leaf = self._ca.issue_cert(*names, **details)
        cert, key = self._folder / f"{stem}.crt", self._folder / f"{stem}.key"
        leaf.cert_chain_pems[0].write_to_path(cert)
        leaf.private_key_pem.write_to_path(key)
        return cert, key
