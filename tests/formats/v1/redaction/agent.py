"""agent.py URL [NAME]: sends values that the first redaction rules and later ones differ on."""

import base64
import hashlib
import json
import os
import sys
from urllib.request import Request, urlopen


def post(body):
    sent = Request(sys.argv[1], json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(urlopen(sent))


made_up = hashlib.sha256(b"made up").hexdigest()
line = base64.b64encode(hashlib.sha384(b"made up").digest()).decode()
armour = "-----{} RSA PRIVATE KEY-----"
post({"secret": "payments-service", "days_since_password": 42, "cookie": "oat and raisin"})
post({"note": "restart payments-service", "file": os.environ["S3_OBJECT_KEY"]})
post(
    {"text": 'git checkout sk-1234-fix-the-login-redirect; f"postgres://{user}:{password}@{host}"'}
)
post({"text": f"{armour.format('BEGIN')}\n{line}\n{armour.format('END')}\n"})
post({"earlier": made_up[:32]})
post({"text": f"SECRET_KEY_BASE={made_up[:32]}\nDB_PASSWORD={made_up[32:44]}#$@x\n"})
assert post({"pwd": made_up[44:]}) == {"echo": {"pwd": made_up[44:]}}
post({"customer": [*sys.argv, "ada"][2]})
