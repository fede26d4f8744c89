"""When two texts count as copies: they differ only in spacing, case or Unicode form."""

import unicodedata

_UNSEEN = "\u00ad\u200b\u2060\ufeff"
"""A soft hyphen, and spaces without width."""
_ASCII_SPACES = bytes(code for code in range(128) if chr(code).isspace())


def wording(text: str) -> bytes:
    """Return what is left of a text without those differences."""
    if text.isascii():  # the same result, several times sooner
        return text.encode().lower().translate(None, _ASCII_SPACES)
    folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    for unseen in _UNSEEN:
        folded = folded.replace(unseen, "")
    return "".join(folded.split()).encode(errors="surrogatepass")
