"""The forms of the texts that stand for secrets in a trace."""

import re

PREFIX = b"REPLAY_SECRET_"
SIGNATURE_PREFIX = PREFIX + b"signed_"
"""For a value that was worked out with a key, and so differs in a replay that makes it again."""
EXACT_PREFIX = PREFIX + b"exact_"
"""For a signature over an unknown text. No other value can take its place."""

ANY = re.compile(PREFIX + rb"\w+")
UNNAMED = re.compile(PREFIX + rb"(?:signed_|exact_)?[0-9a-f]{12}")
"""The digits are an HMAC of the secret under the trace's salt."""
SIGNER_DIGITS = 4
"""A signature's first digits stand for the key that made it, where that is known."""
