# ruff: noqa: RUF001
"""Look-alike templates: model-labelled, written without sight of the redactor's code."""

LOOK_ALIKES = r"""
== output hash-or-id
commit ‹h40›¶Merge: ‹h7› ‹h7›
‹h64›  dist/app.tar.gz
"integrity": "sha512-‹b86›==",
checksum = "‹h64›"
example.com/auth/token v1.2.0 h1:‹b43›=
Digest: sha256:‹h64›
    --hash=sha256:‹h64›
uses: actions/checkout@‹h40›
request_id=‹id› status=401
‹h7› fix: refresh token before expiry
Cache restored from key: linux-deps-‹h64›
dist/assets/token-‹a8›.js  12.4 kB
revision = "‹h12›"
KMS_KEY_ID=‹id›
AZURE_TENANT_ID=‹id›
== output public-key
ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI‹b43› ci@example.com
-----BEGIN PUBLIC KEY-----¶MIIB‹b60›¶‹b64›¶-----END PUBLIC KEY-----
-----BEGIN CERTIFICATE-----¶MIID‹b60›¶‹b64›¶-----END CERTIFICATE-----
ED25519 key fingerprint is SHA256:‹b43›.
[Peer]¶PublicKey = ‹b43›=
== output reference
token: ${{ secrets.GITHUB_TOKEN }}
POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
password: "{{ vault_db_password }}"
password: {{ .Values.db.password | quote }}
//npm.example.com/:_authToken=${NPM_TOKEN}
DATABASE_URL=postgres://app:${DB_PASS}@db:5432/app
export TOKEN=$(cat /run/secrets/token)
password = var.db_password
master_password = random_password.db.result
password: <%= ENV['DB_PASSWORD'] %>
set API_KEY=%DEPLOY_KEY%
: "${API_TOKEN:?must be set}"
MasterUserPassword: !Ref DBPassword
== output setting
secretName: ingress-tls-prod
secretKeyRef:¶  name: db-credentials¶  key: password
POSTGRES_PASSWORD_FILE=/run/secrets/db_password
GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/service.json
token_url = "https://auth.example.com/oauth2/token"
max_tokens: 4096
PASSWORD_MIN_LENGTH=12
ACCESS_TOKEN_EXPIRE_MINUTES=30
PasswordAuthentication no
automountServiceAccountToken: false
permissions:¶  id-token: write
secrets: inherit
TOKENIZERS_PARALLELISM=false
"eos_token": "<|endoftext|>",
"js-tokens": "^4.0.0",
PWD=/home/dev/project
SSH_AUTH_SOCK=/tmp/ssh-‹a10›/agent.412
password_encryption = scram-sha-256
passwd: files systemd
root:x:0:0:root:/root:/bin/bash
api_key_header = "X-API-Key"
imagePullSecrets:¶- name: regcred
== output code
api_key = os.environ["OPENAI_API_KEY"]
self.password = password
token = secrets.token_urlsafe(32)
def login(user: str, password: str | None = None) -> Token:
const token = await getAccessToken(scope);
headers["Authorization"] = f"Bearer {token}"
Authorization: `Bearer ${accessToken}`,
password: z.string().min(8),
Password string `json:"password,omitempty"`
pub api_key: Option<String>,
password = models.CharField(max_length=128)
client = Client(api_key=settings.api_key)
apiKey: process.env.API_KEY,
credentials: 'same-origin',
token = tokens[i + 1]
if token == "(":
password = getpass.getpass("Password: ")
<input type="password" name="password" autocomplete="current-password">
url = f"postgres://{user}:{password}@{host}/{db}"
TOKEN_RE = re.compile(r"gh[ps]_[A-Za-z0-9]{36}")
UPDATE users SET password = $1 WHERE id = $2;
password_hash VARCHAR(255) NOT NULL,
secret := base64.StdEncoding.EncodeToString(buf)
interface Login { token: string; password: string }
private_key = ed25519.Ed25519PrivateKey.generate()
if pem.startswith("-----BEGIN PRIV¦ATE KEY-----"):
RESET_PASSWORD = "auth/RESET_PASSWORD"
errors.password = "Password is required";
sort_key = "created_at"
== output placeholder
API_KEY=your-api-key-here
Authorization: Bearer <token>
DB_PASSWORD=¶DB_HOST=localhost
password: ********
client_secret = "<YOUR_CLIENT_SECRET>"
OPENAI_API_KEY=sk-...
GITHUB_TOKEN=gh¦p_xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
+ password = (sensitive value)
== output prose
The API uses Bearer authentication over TLS.
Basic authentication is disabled by default.
:param password: The password used to connect.
FATAL: password authentication failed for user "app"
SyntaxError: Unexpected token: punc
tests/test_auth.py::test_password_reset PASSED
  --password TEXT   Password for the account
Access denied for user 'app'@'db' (using password: YES)
secret/db-credentials created
Enter passphrase for key '/home/dev/.ssh/id_ed25519':
Requirement already satisfied: tiktoken==0.7.0
src/auth/token.py:42: error: Missing return statement
-rw------- 1 dev dev 412 Jan 3 10:00 credentials.json
Total tokens: 18,204 (cached: 12,000)
== response api
{"usage":{"input_tokens":1523,"output_tokens":88}}
{"id":"msg_01‹a22›","type":"message"}
{"type":"tool_use","id":"toolu_01‹a22›","name":"bash"}
{"id":"chatcmpl-‹a29›","system_fingerprint":"fp_‹h10›"}
{"nextPageToken":"‹u48›"}
{"NextToken":"‹b80›"}
{"next_cursor":"‹a32›","has_more":true}
{"token":" the","logprob":-0.12}
{"token_type":"Bearer","expires_in":3600}
{"sha":"‹h40›","node_id":"C_kwDO‹a30›"}
{"Key":"logs/2026/‹h16›.gz","Size":412}
{"keys":[{"kty":"RSA","kid":"‹h16›","n":"‹u342›","e":"AQAB"}]}
{"type":"thinking","thinking":"Check.","signature":"Eq‹b200›"}
{"password":{"type":"string","minLength":8}}
{"has_password":true,"api_key":null}
{"ARN":"arn:aws:secretsmanager:us-east-1:‹d12›:secret:db-‹a6›"}
{"error":"invalid_token","error_description":"The token expired"}
<NextContinuationToken>‹b60›</NextContinuationToken>
== header header
X-Request-Id req_‹a24›
ETag W/"‹h32›"
Idempotency-Key ‹id›
x-ratelimit-remaining-tokens 39000
anthropic-ratelimit-tokens-reset 2026-01-01T00:00:00Z
WWW-Authenticate Bearer realm="api"
Access-Control-Allow-Credentials true
traceparent 00-‹h32›-‹h16›-01
== url url
https://api.example.com/items?pageToken=‹a32›
https://git.example.com/a/b/commit/‹h40›
https://api.example.com/search?q=password+reset&key=name
ssh://git@git.example.com:2222/a/b.git
https://auth.example.com/authorize?response_type=token&client_id=web
== form form
grant_type=client_credentials&scope=read
prompt=reset+my+password&max_tokens=64
== env env
AWS_REGION deployed to «us-east-1»
TOKENIZERS_PARALLELISM "private": «false»
PASSWORD_STORE_DIR ls «/home/dev/.password-store»
MAX_THINKING_TOKENS read «16000» rows
== command command
mkdir -p build/secrets
docker run -p 8080:80 -u 1000:1000 app
docker login -u ci --password-stdin registry.example.com
curl -H "Authorization: Bearer $TOKEN" https://api.example.com
mysql -u root -p appdb
grep -rn 'password=' src/
agent --max-tokens 4096 --token-file /run/token
kubectl get secret db-credentials -o yaml
docker build --secret id=npmrc,src=.npmrc .
"""
