"""Seeded, model-labelled held-out set, written without sight of the redactor's code.

One template a line, under [place group]. «kind» is the secret, ⟦kind⟧ harmless filler, ¶ a
newline. Header and env templates start with the name. All values are made up at run time.
"""

import base64
import json
import random
import re
import string
import uuid
from collections import namedtuple

Case = namedtuple("Case", "label place name text value")
ALNUM = string.ascii_letters + string.digits
VENDORS = {
    "gh": ("gh", "p_", 36),
    "gl": ("gl", "pat-", 20),
    "sk": ("sk", "-proj-", 64),
    "hf": ("h", "f_", 34),
    "st": ("sk", "_live_", 24),
    "go": ("AI", "za", 35),
    "np": ("np", "m_", 36),
    "wh": ("wh", "sec_", 32),
    "an": ("sk-", "ant-api03-", 95),
}
SECRETS = r"""
[output config]
DB_PASSWORD=«p»
export OPENAI_API_KEY="«sk»"
ANTHROPIC_API_KEY=«an»
JWT_SECRET=«x»
SMTP_PASS='«p»'
STRIPE_KEY=«st»
APP_KEY=base64:«b»
DATABASE_URL=postgres://app:«w»@db.test:5432/app
REDIS_URL=redis://:«a»@cache.test:6379/0
broker = amqp://worker:«w»@mq.test//
[default]¶aws_secret_access_key = «b»
[client]¶user=root¶password=«p»
environment:¶  - POSTGRES_PASSWORD=«w»
database:¶  user: app¶  password: «w»
- name: API_TOKEN¶  value: "«a»"
kind: Secret¶data:¶  password: «b»
users:¶- name: admin¶  user:¶    token: «j»
client-key-data: «b»
spring.datasource.password=«p»
<server><id>repo</id><password>«w»</password></server>
<add key="ApiKey" value="«h»" />
Server=db.test;User Id=sa;Password=«p»;
AccountName=store;AccountKey=«b»;
//registry.example.com/:_authToken=«np»
machine git.test login ci password «w»
{"auths": {"registry.test": {"auth": "«c»"}}}
requirepass «a»
[Interface]¶PrivateKey = «b»
network={¶  ssid="office"¶  psk="«w»"¶}
client_secret = "«a»"
storePassword '«w»'
ENV HF_TOKEN=«hf»
oauth_token: «gh»
webhook_secret: «wh»
$ cat ~/.pgpass¶db.test:5432:app:app:«w»
mongodb+srv://app:«w»@cluster.example.com/main
jdbc:mysql://db.test/app?user=app&password=«w»
admin_password = "«p»"
bindpw «w»
secret_key_base: «x»
MINIO_ROOT_PASSWORD: «w»
DD_API_KEY=«h»
«k»
[output code]
SECRET_KEY = '«p»«a»'
client = OpenAI(api_key="«sk»")
const apiKey = '«go»';
conn = connect(host="db.test", password="«p»")
requests.get(url, auth=("svc", "«w»"))
headers = {"Authorization": "Bearer «a»"}
private static final String API_SECRET = "«a»";
token := "«gl»"
define('DB_PASSWORD', '«p»');
'password' => '«p»',
#define WIFI_PASSWORD "«w»"
os.environ["API_KEY"] = "«h»"
const secret = process.env.JWT_SECRET || '«a»';
os.getenv("DB_PASSWORD", "«w»")
CREATE USER app WITH PASSWORD '«p»';
ALTER USER 'app'@'%' IDENTIFIED BY '«p»';
smtp.login("bot@example.com", "«w»")
let api_key: &str = "«a»";
config.setPassword("«p»");
req.Header.Set("X-Api-Key", "«h»")
app.secret_key = "«x»"
$env:API_TOKEN = "«a»"
[output log]
origin  https://ci:«gl»@git.test/app.git (fetch)
> GET /v1/me HTTP/1.1¶> Authorization: Bearer «j»
< Set-Cookie: sessionid=«a»; HttpOnly
    http://localhost:8888/lab?token=«x»
GENERATED ROOT PASSWORD: «a»
Using generated security password: «u»
Root Token: «a»
Unseal Key 1: «b»
Your new API key is: «a»
+ docker login -u ci -p «w» registry.test
app 412 0.1 node server.js --api-key «h»
DEBUG Settings(user='app', password='«p»')
10.0.0.4 "GET /feed?access_token=«a» HTTP/1.1" 200
declare -x GITHUB_TOKEN="«gh»"
"Env": ["MYSQL_ROOT_PASSWORD=«w»", "TZ=UTC"]
Error: invalid key «sk»
$ gh auth token¶«gh»
Environment=API_SECRET=«a»
kubeadm join k.test:6443 --token «t»
send: b'GET / HTTP/1.1\r\nX-Api-Key: «h»\r\n'
Username: admin¶Password: «p»
[response api]
{"access_token": "«j»", "expires_in": 3600}
{"refresh_token": "«a»"}
{"id_token": "«j»"}
{"client_id": "web", "client_secret": "«a»"}
{"Credentials": {"SecretAccessKey": "«b»"}}
{"Credentials": {"SessionToken": "«b»"}}
{"token": "«x»"}
{"apiKey": "«u»"}
{"user": "svc", "password": "«p»"}
{"auth": {"client_token": "«a»"}}
{"object": "webhook_endpoint", "secret": "«wh»"}
{"uri": "postgres://app:«w»@db.test/app"}
{"SecretString": "{\"password\": \"«w»\"}"}
{"name": "DB_PASSWORD", "value": "«p»"}
{"runners_token": "«a»"}
{"key": "«sk»"}
{"data": {"accessToken": "«a»"}}
{"adminPass": "«w»"}
[header request]
Authorization Bearer «a»
Authorization Basic «c»
Authorization token «gh»
Proxy-Authorization Basic «c»
X-Api-Key «an»
api-key «h»
x-goog-api-key «go»
PRIVATE-TOKEN «gl»
X-Auth-Token «a»
Cookie theme=dark; session=«a»
Set-Cookie sid=«a»; Secure; HttpOnly
X-Vault-Token «a»
Ocp-Apim-Subscription-Key «h»
[url query]
https://api.test/v1?api_key=«h»
https://api.test/v1/models?key=«go»
https://api.test/me?access_token=«a»&fields=id
https://svc:«w»@api.test/v1
https://s3.test/a.zip?X-Amz-Expires=900&X-Amz-Signature=«x»
https://blob.test/a?sv=2022-11-02&sp=r&sig=«a»
https://app.test/reset?token=«a»
[form body]
grant_type=client_credentials&client_secret=«a»
username=svc&password=«w»
grant_type=refresh_token&refresh_token=«a»
token=«a»&channel=general
user%5Bpassword%5D=«w»
[env print]
OPENAI_API_KEY using «sk»
PGPASSWORD «w»
SERVICE_TOKEN sent «a» upstream
APP_SECRET value: «h»
DB_PASS login failed with «w»
AWS_SECRET_ACCESS_KEY «b»
[command shell]
curl -H 'Authorization: Bearer «a»' https://api.test
curl -u admin:«w» https://api.test
mysql -u root -p«w» app
PGPASSWORD=«w» psql -h db.test
sshpass -p '«p»' ssh ci@host.test
redis-cli -a «a» ping
git clone https://«gh»@git.test/app.git
kubectl create secret generic db --from-literal=password=«w»
deploy --token=«a»
wget --user=ci --password=«w» https://files.test/a.zip
vault login «a»
docker run -e API_TOKEN=«a» app
npm config set _authToken «np»
sqlcmd -S db.test -U sa -P «w»
keytool -list -storepass «w»
openssl pkcs12 -in a.p12 -passin pass:«w»
aws configure set aws_secret_access_key «b»
"""
LOOK_ALIKES = r"""
[output code]
password = request.form["password"]
api_key = os.environ.get("API_KEY")
self.token = token
def login(user: str, password: str) -> Token:
token = tokenizer.next_token()
const apiKey = process.env.API_KEY;
password: string;
secret: Optional[SecretStr] = None
headers = {"Authorization": f"Bearer {token}"}
Authorization: `Bearer ${accessToken}`,
if password != confirm_password:
client = Client(api_key=settings.api_key)
token, err := auth.NewToken(ctx)
Password string `json:"password"`
pub secret_key: Vec<u8>,
password = models.CharField(max_length=128)
TOKEN_URL = "https://auth.test/oauth/token"
API_KEY_HEADER = "X-Api-Key"
PASSWORD_MIN_LENGTH = 12
eos_token = "<|endoftext|>"
sorted(rows, key=itemgetter(1))
<input type="password" name="password" required>
<Row key={item.id} token={token} />
fetch(url, { credentials: 'same-origin' })
password: z.string().min(8),
secret = secrets.token_hex(32)
from auth.tokens import create_access_token
url = f"postgres://{user}:{password}@{host}/app"
password_hash VARCHAR(255) NOT NULL,
UPDATE users SET password = $1 WHERE id = $2;
raise ValueError("Invalid token: expected identifier")
password = getpass("Password: ")
api_key: The key used to sign requests.
cache_key = "user_profile_v2"
const TOKEN_STORAGE_KEY = 'auth_token';
token_type = TokenType.IDENTIFIER
if key.startswith("sk-"):
private_key = load_pem_private_key(data, password=None)
'password' => 'required|min:8|confirmed',
String password = config.getPassword();
char *token = strtok(line, ",");
const [password, setPassword] = useState('');
ALPHABET = "abcdefghijklmnopqrstuvwxyz0123456789"
accessToken: response.data.access_token,
auth = HTTPBasicAuth(username, password)
pad_token_id=tokenizer.eos_token_id,
[output config]
DB_PASSWORD=${DB_PASSWORD}
token: ${{ secrets.GITHUB_TOKEN }}
password: "{{ vault_db_password }}"
API_KEY=¶DEBUG=true
API_KEY=<your-api-key>
POSTGRES_PASSWORD_FILE=/run/secrets/db_password
secretName: app-tls-cert
secretKeyRef:¶  name: db-credentials¶  key: password
permissions:¶  id-token: write
max_tokens: 4096
PasswordAuthentication no
ssl_certificate_key /etc/ssl/private/site.key;
password = var.db_password
"jsonwebtoken": "^9.0.2",
"integrity": "sha512-⟦i⟧"
checksum = "⟦x⟧"
uses: actions/checkout@⟦s⟧
image: registry.test/app@sha256:⟦x⟧
DATABASE_URL=postgres://db.test:5432/app
ACCESS_TOKEN_EXPIRE_MINUTES=30
persist-credentials: false
key: deps-${{ hashFiles('lock.json') }}
"forgotPassword": "Forgot your password?",
passwd: files systemd
tenant_id = "⟦u⟧"
auth_method: client_secret_basic
secrets: inherit
api_key_env: OPENAI_API_KEY
<password>${env.REPO_PASSWORD}</password>
signingkey = ~/.ssh/id_ed25519.pub
[output log]
commit ⟦s⟧
⟦x⟧  app.tar.gz
tests/test_auth.py::test_refresh_token PASSED
FATAL: password authentication failed for user "app"
SyntaxError: Unexpected token '<'
PWD=/home/ci/app
SSH_AUTH_SOCK=/tmp/ssh-agent/agent.412
root:x:0:0:root:/root:/bin/bash
origin  git@git.test:team/app.git (push)
request_id=⟦u⟧ status=401
Password: ********
Permission denied (publickey,password).
-rw------- 1 ci ci 411 Jan 4 secret_key.pem
db-password   Opaque   1   12d
ED25519 key fingerprint is SHA256:⟦a⟧
Successfully installed tokenizers-0.19.1
input_tokens=1523 output_tokens=88
  --password TEXT  Password for the database
error: OPENAI_API_KEY is not set
Use a Bearer token in the Authorization header.
dist/assets/index-⟦h⟧.js  142 kB
KeyError: 'access_token'
token: expired
secret/db-credentials created
-----BEGIN PUBLIC KEY-----¶⟦b⟧¶-----END PUBLIC KEY-----
Basic authentication is disabled
[response api]
{"usage": {"prompt_tokens": 91, "total_tokens": 140}}
{"id": "chatcmpl-⟦a⟧"}
{"type": "tool_use", "id": "toolu_⟦a⟧"}
{"token_type": "Bearer", "expires_in": 3600}
{"sha": "⟦s⟧"}
{"key": "PROJ-1423"}
{"nextPageToken": "⟦a⟧"}
{"next_cursor": "⟦b⟧"}
{"token": " the", "logprob": -0.12}
{"password": null, "has_password": true}
{"errors": {"password": "This field is required."}}
{"token_endpoint": "https://auth.test/token"}
{"Key": "exports/⟦u⟧.csv", "ETag": "⟦h⟧"}
{"properties": {"api_key": {"type": "string"}}}
{"secret_scanning": {"status": "enabled"}}
{"idempotency_key": "⟦u⟧"}
{"license": {"key": "apache-2.0"}}
{"KeyId": "⟦u⟧", "KeyState": "Enabled"}
{"password_changed_at": "2025-03-01T10:00:00Z"}
{"author_association": "MEMBER"}
[header request]
X-Request-Id ⟦u⟧
ETag "⟦h⟧"
Idempotency-Key ⟦u⟧
WWW-Authenticate Bearer realm="api"
x-ratelimit-remaining-tokens 39000
Access-Control-Allow-Credentials true
Access-Control-Allow-Headers Authorization, X-Api-Key
X-Amz-Content-Sha256 ⟦x⟧
Content-Type application/json
[url query]
https://api.test/search?q=password+reset
https://git.test/app/commit/⟦s⟧
https://api.test/items?cursor=⟦a⟧
https://auth.test/authorize?response_type=code&client_id=web
https://api.test/v1/secrets/db-password/versions
https://cdn.test/lib@2.1.0/index.js
[form body]
grant_type=client_credentials&scope=read
prompt=hello&max_tokens=64
key=theme&value=dark
[env print]
TOKENIZERS_PARALLELISM false
PWD /home/ci/project
PASSWORD_STORE_DIR /home/ci/store
GIT_COMMIT ⟦s⟧
AUTH_MODE disabled
[command shell]
mkdir -p build/secrets
docker run -p 8080:80 -u 1000:1000 app
curl -H "Authorization: Bearer $TOKEN" https://api.test
grep -rn "password=" src/
docker login --password-stdin registry.test
export TOKEN=$(cat /run/secrets/token)
mysql -u root -p app_db
ssh -p 2222 -i ~/.ssh/deploy_key ci@host.test
git commit -m "auth: fix token refresh"
"""


def _make(kind, rng):
    def chars(count, alphabet=ALNUM):
        return "".join(rng.choices(alphabet, k=count))

    def b64(data):
        return base64.b64encode(data).decode()

    if kind in VENDORS:
        first, second, count = VENDORS[kind]
        return first + second + chars(count)
    if kind in ("h", "s", "x"):
        return chars({"h": 32, "s": 40, "x": 64}[kind], "0123456789abcdef")
    if kind == "j":
        parts = [{"alg": "HS256"}, {"sub": chars(9)}]
        heads = [b64(json.dumps(part).encode()).rstrip("=") for part in parts]
        return ".".join([*heads, chars(43)])
    if kind == "k":
        return "\n".join(b64(rng.randbytes(48)) for _ in range(4))
    word = rng.choice(["Maple", "harbor", "Quartz", "lantern"]) + chars(3, string.digits)
    return {
        "a": chars(32),
        "b": b64(rng.randbytes(rng.choice([30, 32]))),
        "c": b64(("svc:" + chars(14)).encode()),
        "i": b64(rng.randbytes(64)),
        "p": word + chars(1, "!#*@") + chars(4),
        "t": (chars(6) + "." + chars(16)).lower(),
        "u": str(uuid.UUID(int=rng.getrandbits(128), version=4)),
        "w": rng.choice([word + chars(2), chars(16)]),
    }[kind]


def _fill(template, rng):
    text = re.sub("⟦(.*?)⟧", lambda m: _make(m[1], rng), template.replace("¶", "\n"))
    found = re.search("(«[a-z]+»)+", text)
    if not found:
        return text, ""
    value = re.sub("«(.*?)»", lambda m: _make(m[1], rng), found[0])
    if found[0] == "«k»":
        tail = "RSA PRIVATE" + " KEY-----"
        return f"-----BEGIN {tail}\n{value}\n-----END {tail}", value.split("\n")[1]
    return text.replace(found[0], value), value


def _styled(text, style, start):
    prefix = {"numbered": "{:6}\t", "grep": "app/main:{}:", "diff": "+"}[style]
    return "\n".join(prefix.format(n) + row for n, row in enumerate(text.split("\n"), start))


def _cases(table, seed):
    rng = random.Random(seed)
    cases = []
    for number, template in enumerate(table.strip().split("\n")):
        if section := re.fullmatch(r"\[(\w+) (\w+)\]", template):
            place, group = section.groups()
            continue
        name = ""
        if place in ("header", "env"):
            name, template = template.split(" ", 1)
        label = f"{place}_{group}-{number}"
        text, value = _fill(template, rng)
        cases.append(Case(label, place, name, text, value or (text if place == "env" else "")))
        if place == "output":
            for style in rng.sample(["numbered", "grep", "diff"], 2):
                text, value = _fill(template, rng)
                text = _styled(text, style, rng.randint(1, 300))
                cases.append(Case(f"{label}/{style}", place, name, text, value))
    return cases


def secrets():
    """Cases whose value must not remain readable."""
    return _cases(SECRETS, 7141)


def look_alikes():
    """Cases whose text must come out unchanged."""
    return _cases(LOOK_ALIKES, 7142)
