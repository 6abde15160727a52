"""Users' text, made harmless to show."""


def printable(text: str, most: int | None = None) -> str:
    """`text` on one line of at `most` characters, with control characters spelt out."""
    if most is not None and len(text) > most:
        text = text[: most - 1] + "…"
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
