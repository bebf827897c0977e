import base64
import json

import pytest
from cryptography.fernet import Fernet

from retape.cassettes import placeholders
from retape.cassettes.files.outline import Outline
from retape.cassettes.redaction.redactor import Redactor
from retape.cassettes.settings import Redact
from retape.proxy.agent import environment
from tests.support.builders import URL, exchanges, request, response, written

SECRET = "Zq81xVb20LmNc47KdPw9"
AZURE = base64.b64encode(bytes(range(130, 194))).decode()
FERNET = base64.urlsafe_b64encode(bytes(range(200, 232))).decode()
HEX = bytes(range(90, 106)).hex()
PEM = f"-----BEGIN PRIVATE KEY-----\n{AZURE}\n-----END PRIVATE KEY-----\n"


def jwt(signature=SECRET, **claims):
    parts = [json.dumps(part).encode() for part in ({"alg": "HS256"}, {"sub": "u7", **claims})]
    return ".".join([*(base64.urlsafe_b64encode(p).decode().rstrip("=") for p in parts), signature])


def claims(token):
    assert len(token.split(".")[2]) % 4 == 0
    return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))


def issued(redactor, **fields):
    return json.loads(redactor.response(response(fields)).body)


def replayed(value, name="APP_SECRET", used=False, urls=()):
    """The variable's value in a replay, and a redactor of that replay."""
    recorder, replayer = Redactor(Redact(), {name: value}), Redactor(Redact(), {})
    recorder.text(value if used else "")
    shapes = recorder.variable_shapes([name], urls)
    assert SECRET not in str(shapes)
    replayer.learn_shapes(shapes)
    outline = Outline({"secrets": [name]}, set(), {"shapes": shapes})
    return environment.replay_variables({}, outline)[name], replayer


def test_an_issued_jwt_keeps_its_claims_and_loses_its_signature_and_its_secret_claims():
    token = issued(Redactor(Redact(), {}), access_token=jwt(api_key=HEX))["access_token"]
    assert claims(token) == {"sub": "u7", "api_key": "__REDACTED_API_KEY__"}
    assert SECRET not in token
    assert placeholders.plain(token) == "__REDACTED_1_ACCESS_TOKEN__"


def test_issued_keys_decode_to_their_length():
    got = issued(Redactor(Redact(), {}), accountKey=AZURE, secret_key=FERNET, signing_key=HEX)
    assert len(base64.b64decode(got["accountKey"], validate=True)) == 64
    assert Fernet(got["secret_key"]).encrypt(b"a")
    assert len(bytes.fromhex(got["signing_key"])) == 16
    assert not {AZURE, FERNET, HEX} & set(got.values())


@pytest.mark.parametrize(
    "values", [(jwt(), jwt("other" + SECRET)), (AZURE, "A" + AZURE[1:]), (HEX, HEX[::-1])]
)
def test_shaped_placeholders_are_distinct_issued_and_stable(values):
    recorder = Redactor(Redact(), {})
    first, second = (issued(recorder, api_key=value)["api_key"] for value in values)
    assert first != second
    assert placeholders.ISSUED.fullmatch(first) and placeholders.ANY.fullmatch(first)
    assert placeholders.holds(first) and not placeholders.SUPPLIED.search(first)
    again = Redactor(Redact(), {})
    assert issued(again, api_key=first) == {"api_key": first}

    def sent(value):
        url = f"{URL}?api_key={value.replace('=', '%3D')}"
        return request({"password": value}, url=url, headers={"Authorization": f"Bearer {value}"})

    assert again.request(sent(first)) == recorder.request(sent(values[0]))
    assert again.learned == 0


def test_a_key_that_proves_secret_later_gets_its_shape(tmp_path):
    pairs = [
        (request(), response({"value": AZURE})),
        (request(headers={"x-api-key": AZURE}), response({})),
    ]
    first, second = written(tmp_path / "a.jsonl", exchanges(pairs)).exchanges
    key = json.loads(first.response.body)["value"]
    assert key != AZURE and len(base64.b64decode(key, validate=True)) == 64
    assert ("x-api-key", key) in second.request.headers


@pytest.mark.parametrize("value", [AZURE, FERNET, HEX])
def test_a_key_variable_keeps_its_length_and_is_redacted_as_the_key_was(value):
    stand_in, redactor = replayed(value)
    assert stand_in != value and len(stand_in) == len(value)
    assert len(base64.b64decode(stand_in, validate=True)) == len(base64.urlsafe_b64decode(value))
    assert redactor.text(f"a {stand_in} b") == "a __REDACTED_APP_SECRET__ b"


def test_a_jwt_variable_keeps_its_claims_only_if_the_run_used_it():
    stand_in, redactor = replayed(jwt(), used=True)
    assert claims(stand_in) == {"sub": "u7"}
    assert redactor.text(stand_in) == "__REDACTED_APP_SECRET__"
    assert claims(replayed(jwt())[0])["sub"] == "redacted"


def test_a_url_variable_stays_a_url_and_names_only_a_host_that_the_run_called():
    dsn, mark = f"https://{SECRET}@errors.test/42", "__REDACTED_APP_SECRET__"
    assert replayed(dsn, urls=["https://errors.test/api"])[0] == f"https://{mark}@errors.test/42"
    assert replayed(dsn)[0] == f"https://{mark}@redacted.invalid/0"
    assert replayed(f"https://hooks.test/{SECRET}")[0] == f"https://redacted.invalid/{mark}"


def test_a_connection_string_keeps_its_fields_and_the_parts_of_a_called_address():
    value = f"Protocol=https;AccountName=acme;AccountKey={AZURE};Note={SECRET}"
    stand_in, _ = replayed(value, urls=["https://acme.blob.test/a"])
    fields = dict(field.split("=", 1) for field in stand_in.split(";"))
    key = fields.pop("AccountKey")
    assert key != AZURE and len(base64.b64decode(key, validate=True)) == 64
    assert fields == {"Protocol": "https", "AccountName": "acme", "Note": "__REDACTED_APP_SECRET__"}


@pytest.mark.parametrize("shape", [None, 3, "hex:99999999", "url:file:///etc/x", "jwt:$(id)"])
def test_a_shape_that_no_recorder_writes_gives_the_plain_placeholder(shape):
    assert placeholders.for_variable("A_KEY", shape) == "__REDACTED_A_KEY__"


def test_a_private_key_is_named_as_a_cause_of_failure():
    redactor = Redactor(Redact(), {"APP_KEY": PEM + "\n"})
    given = issued(redactor, secret=PEM.replace("g", "h"))["secret"]
    outline = Outline(
        {},
        set(placeholders.ANY.findall(given)),
        {"shapes": redactor.variable_shapes(["APP_KEY"], [])},
    )
    assert "the variable APP_KEY and in a response" in environment.private_key_note(outline)
    assert environment.private_key_note(Outline({}, set(), {})) is None


def test_a_name_under_a_weak_field_is_not_replaced_elsewhere_but_a_password_is():
    redactor = Redactor(Redact(), {})
    redactor.value({"secret": "payments-service", "password": "correct-horse-battery"})
    assert redactor.text("deploy payments-service") == "deploy payments-service"
    assert redactor.text("it is correct-horse-battery") == "it is __REDACTED_PASSWORD__"


@pytest.mark.parametrize("flag", ["--openai-key", "--db-pass", "--github_pat", "--key"])
def test_a_flag_named_like_a_secret_variable_is_redacted(flag):
    for words in ([flag, SECRET], [f"{flag}={SECRET}"]):
        assert SECRET not in " ".join(Redactor(Redact(), {}).command(["agent", *words]))


def test_a_flag_that_names_a_file_or_a_sort_key_is_kept():
    words = ("agent", "--ssh-key", "keys/deploy2024.pem", "--sort-key", "created_at_2024x")
    assert Redactor(Redact(), {}).command(words) == words
