"""Keeping the passwords, tokens and signatures of URLs out of all that is shown or stored."""

import re
from urllib.parse import quote, unquote

# On the web a user name alone may be a token. Elsewhere it is part of the address, as in abfs://container@account.
WEB_USER = re.compile(r"(?<=://)(?:(?<=http://)|(?<=https://))[^/\s]*@", re.IGNORECASE)
# A password may hold any character. Digits up to a slash are a port.
PASSWORD = re.compile(r"(?<=://)([^/\s:@\[]*):(?!\d+/|[/\\:])([^/\s]*|(?:(?!://)\S)*?)@(?![^/\s]*@)")
# Outside the web, a question mark that no key=value follows is a glob's wildcard.
QUERY = re.compile(r"(https?://[^\s?#]*|://[^\s?]*(?=\?[\w.%-]+=))[?#](\S*[^\s.,;:'\")])", re.IGNORECASE)
MIN_SECRET_LENGTH = 6  # Shorter values, such as the 1 of ?raw=1, would match innocent text.


def redact(text: str) -> str:
    """`text` with the credentials and the query cut from every URL in it."""
    return QUERY.sub(r"\1", WEB_USER.sub("", PASSWORD.sub(r"\1@", text)))


def describe_error(error: BaseException, url: str) -> str:
    """A library's error about `url` on one line. It may quote the URL's secrets apart from the URL."""
    text = redact(" ".join(str(error).split()))
    secrets = [found[2] for found in PASSWORD.finditer(url)]
    secrets += [pair.split("=", 1)[-1] for found in QUERY.finditer(url) for pair in found[2].split("&")]
    for secret in secrets:
        if len(secret) >= MIN_SECRET_LENGTH:
            for form in (secret, unquote(secret), quote(secret, safe="")):
                text = text.replace(form, "***")
    return text[:300].rstrip(".") or type(error).__name__
