"""Describes how a server's certificate stands, so that the proxy can show one that stands alike."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    scope: str = "public"
    """Who trusts its root. `public`: every client. `machine`: those that read the system's bundle or
    a CA variable. `own`: those that load a file with that root. `nobody`: no client."""
    anchor: str = "-"
    """The fingerprint of that root."""
    flaw: str = "-"
    """`expired`, `other-name`, `self-signed` or `unknown-root`."""

    def __str__(self) -> str:
        return f"{self.scope} {self.anchor} {self.flaw}"

    def with_one_bundle(self) -> "Standing":
        """Returns the standing in a sandbox, where one CA replaces the public and the machine's."""
        return Standing("public", self.anchor, self.flaw) if self.scope == "machine" else self
