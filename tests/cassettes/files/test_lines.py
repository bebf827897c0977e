import os
import tracemalloc

import pytest

from retape.cassettes.errors import LimitError
from retape.cassettes.files import lines, reader
from retape.cassettes.limits import LINE_BYTES, MIB


def test_an_endless_line_is_refused_with_no_more_of_it_read_than_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "LINE_BYTES", 8 * MIB)  # The real one takes seconds to reach.
    (tmp_path / "long.jsonl").write_bytes(b'{"format":"retape-cassette","version":1}\n')
    os.truncate(tmp_path / "long.jsonl", LINE_BYTES)
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="line 2: longer than the limit of 8 MiB"):
            reader.read(tmp_path / "long.jsonl")
        assert tracemalloc.get_traced_memory()[1] < 32 * MIB
    finally:
        tracemalloc.stop()
