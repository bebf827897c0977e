from retape import config


def test_a_choice_may_be_typed_in_any_letter_case_but_other_text_keeps_its_case(tmp_path):
    text = '[replay]\nclock = "Now"\n[tools.a]\nreplay = "RECORDED"\nendpoint = "GET /Now"\n'
    (tmp_path / "retape.toml").write_text(text)
    settings = config.load(tmp_path)
    assert (settings.replay.clock, settings.tools["a"].replay) == ("now", "recorded")
    assert settings.tools["a"].endpoint == "GET /Now"
