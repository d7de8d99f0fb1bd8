"""Where a server is, and the credentials that only it may see."""

import os
from base64 import b64encode
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from perfdb.core.errors import PerfDBError

API_KEY_VARIABLE = "OPENAI_API_KEY"
API_PATHS = ("/v1/chat/completions", "/v1/completions", "/v1/models", "/v1")  # that a user's URL may end in
LONGEST_QUOTE = 300  # characters of a server's message


@dataclass(frozen=True)
class Endpoint:
    url: str  # with no credentials, and no /v1
    authorization: str | None = field(default=None, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @classmethod
    def of(cls, url: object) -> Self:
        """Takes a user and password from the URL, or else the API key from the environment.

        No refusal repeats the URL, since it may hold a password.
        """
        try:
            parts = urlsplit(str(url).strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or parts.query or parts.fragment or "@" in parts.path:
            raise PerfDBError(
                "url must be like http://127.0.0.1:8000, with no query; "
                f"put an API key in {API_KEY_VARIABLE}, and percent-encode a password"
            )
        path = parts.path.rstrip("/")
        root = next((path.removesuffix(end) for end in API_PATHS if path.endswith(end)), path)
        plain_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{root}"
        if secret := parts.password or parts.username:
            token = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            return cls(plain_url, f"Basic {token}", (token, secret, unquote(secret)))
        if key := os.environ.get(API_KEY_VARIABLE, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise PerfDBError(f"{API_KEY_VARIABLE} has a character that an HTTP header cannot hold")
            return cls(plain_url, f"Bearer {key}", (key,))
        return cls(plain_url)

    def quoted(self, message: str) -> str:
        """Returns a server's message as one short line, without the credentials that it may repeat."""
        for secret in self.secrets:
            message = message.replace(secret, "***")
        line = "".join(filter(str.isprintable, " ".join(message.split())))
        return line if len(line) <= LONGEST_QUOTE else f"{line[:LONGEST_QUOTE]}..."
