"""Decode text files whose encoding is not declared."""

import charset_normalizer

_COMMON_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode_text(content: bytes, file_name: str) -> tuple[str, tuple[str, ...]]:
    """Return the text of `content`, and a note that names the assumed encoding if it is not UTF-8.

    Detection is unreliable on text that is mostly numbers, so common encodings take precedence.
    """
    match = charset_normalizer.from_bytes(content, cp_isolation=_COMMON_ENCODINGS).best()
    match = match or charset_normalizer.from_bytes(content).best()
    if match is None:
        return content.decode("utf-8-sig", errors="replace"), ()
    text = str(match).removeprefix("\ufeff")
    if match.encoding in ("ascii", "utf_8"):
        return text, ()
    encoding = match.encoding.replace("_", "-")
    return text, (f"{file_name} is not UTF-8. Its encoding was assumed to be {encoding}.",)
