import pytest

from retape.cassettes.screen_text import screen_text


@pytest.mark.parametrize(
    "printed",
    [
        "a\ndone",
        "a  \r\n\x1b[1;32mdone\x1b[0m\n\n",
        "a\n 10%\r 90%\rdone\r\n",
        "a\n|\x08/\x08done",
        "a\nwait\nmore\r\x1b[2K\x1b[1A\x1b[2Kdone",
        "\x1b]0;title\x07a\nwait\x1b[1G\x1b[Kdone",
    ],
)
def test_colours_and_redrawn_lines_leave_only_the_final_text(printed):
    assert screen_text(printed) == "a\ndone"
