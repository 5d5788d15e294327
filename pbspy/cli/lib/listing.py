"""Values made safe for listings: one-line text and delimited fields."""


def visible(text: str) -> str:
    """`text` with nothing in it that could start a new line or drive a terminal."""
    return text if text.isprintable() else "".join(map(_visible_character, text))


def _visible_character(character: str) -> str:
    code = ord(character)
    if character == "\n":
        return "\\n"
    if code < 32 and character != "\t":
        return "^" + chr(code + 64)
    if 0x7F <= code < 0xA0 or 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}" if character in "\u2028\u2029" else character


def on_one_line(text: str) -> str:
    """As `visible`. Where PBS promises one line for a value, it writes a form feed otherwise."""
    return visible(text.replace("\f", "\\f"))


def fit(text: str, width: int) -> str:
    """`text`, cut to `width` with a star if it is longer."""
    return text if len(text) <= width else text[: width - 1] + "*"


def delimited(value: str, delimiter: str) -> str:
    return on_one_line(value.replace("\\", "\\\\").replace(delimiter, "\\" + delimiter))
