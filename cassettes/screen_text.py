"""Reduces what a program printed to the text that stays on a screen."""

from retape.startup import lazy_pattern

_CONTROL = lazy_pattern(
    r"\x1b\[(?P<count>[0-?]*)[ -/]*(?P<command>[@-~])"
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-~]|\x1b[78=>]|[\r\n\x08]"
)


def screen_text(printed: str) -> str:
    """`printed` without colours, spaces at the ends of lines, or lines that were drawn over."""
    lines: list[str] = []
    line: list[str] = []
    at_start, position = False, 0
    for match in _CONTROL.finditer(printed + "\r"):
        if text := printed[position : match.start()]:
            if at_start:
                line.clear()
            line += text
            at_start = False
        position, command, count = match.end(), match["command"], match["count"]
        if match[0] == "\n":
            lines.append("".join(line).rstrip())
            line.clear()
        elif match[0] == "\x08":
            del line[-1:]
        elif match[0] == "\r" or (command == "G" and count in ("", "0", "1")):
            at_start = True
        elif command == "K" and (at_start or count == "2"):
            line.clear()
        elif command in ("A", "F"):  # The cursor moves up, to draw those lines again.
            del lines[-max(1, int(count[:6]) if count.isdecimal() else 1) :]
            line.clear()
    return "\n".join([*lines, "".join(line)]).rstrip()
