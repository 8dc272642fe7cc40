"""Secrets that this process has been given, so that logs, errors and the console can leave them out."""

_KNOWN: set[str] = set()


def conceal(*secrets: str | None) -> None:
    """Never show these texts."""
    _KNOWN.update(secret for secret in secrets if secret)


def redact(text: str) -> str:
    """`text` without any concealed secret."""
    for secret in sorted(_KNOWN, key=len, reverse=True):
        text = text.replace(secret, "[hidden]")
    return text
