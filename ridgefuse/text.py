"""Users' text, made safe to show."""


def visible(text: str) -> str:
    """`text` with escapes, newlines and other unprintable characters spelled out, so that none can act."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
