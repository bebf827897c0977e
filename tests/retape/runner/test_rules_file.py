from retape import config
from retape.cassettes.settings import Rule
from retape.runner import rules_file


def test_adding_rules_keeps_the_bom_the_line_ends_and_the_comments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = "\ufeff# Ours.\r\n[thresholds]\r\nfanout = 9  # Wide.\r\n".encode()
    (file := tmp_path / "retape.toml").write_bytes(before)
    rules = (Rule("$.tags", unordered=True), Rule(pattern=r"it's (\d+)", host="a.test"))
    rules_file.add(rules)
    after = file.read_bytes()
    assert after.startswith(before) and after.count(b"\n") == after.count(b"\r\n")
    assert config.load().rules == rules
