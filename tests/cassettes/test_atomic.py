import os

import pytest

from retape.cassettes import atomic


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def parts():
        yield b"half"
        raise OSError

    (file := tmp_path / "f").write_bytes(b"old")
    with pytest.raises(OSError):
        atomic.write(file, parts())
    assert (file.read_bytes(), os.listdir(tmp_path)) == (b"old", ["f"])


def test_a_link_and_the_permissions_of_its_file_are_kept(tmp_path):
    (file := tmp_path / "f").touch(0o640)
    (link := tmp_path / "link").symlink_to(file)
    atomic.write(link, [b"new"])
    assert (link.is_symlink(), file.read_bytes(), file.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o640,
    )


def test_without_replace_the_first_writer_wins(tmp_path):
    for data in b"first", b"second":
        atomic.write(tmp_path / "f", [data], replace=False)
    assert ((tmp_path / "f").read_bytes(), os.listdir(tmp_path)) == (b"first", ["f"])
