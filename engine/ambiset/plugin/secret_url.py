"""URLs whose password stays out of results, logs and errors."""

import re
from typing import Self
from urllib.parse import unquote

_MASK = "***"
_PASSWORD_PATTERNS = (
    # The lookahead keeps `host:5432/db?user=a@b` from passing for a password.
    re.compile(r"(://[^:/\s]*:)(?!\d+/[^@]*\?)(.+)(?=@)"),
    re.compile(r"(?i)((?:password|passwd|pwd|token|secret)(?:=|%3D))([^&;]+)"),
)


class SecretUrl(str):
    """A URL whose text has `***` for the password. Copies and pickles keep `unmasked`."""

    unmasked: str

    def __new__(cls, url: str) -> Self:
        instance = super().__new__(cls, mask_passwords(url))
        instance.unmasked = url.unmasked if isinstance(url, SecretUrl) else str(url)
        return instance

    def mask_message(self, message: str) -> str:
        """Return `message` without this URL's passwords, wherever they occur in it."""
        for pattern in _PASSWORD_PATTERNS:
            for _, password in pattern.findall(self.unmasked):
                message = message.replace(password, _MASK).replace(unquote(password), _MASK)
        return message


def mask_passwords(text: str) -> str:
    """Return `text` with `***` for the password of any URL in it."""
    for pattern in _PASSWORD_PATTERNS if "://" in text else ():
        text = pattern.sub(rf"\1{_MASK}", text)
    return text
