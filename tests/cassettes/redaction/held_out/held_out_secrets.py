# ruff: noqa: RUF001
"""Secret templates: model-labelled, written without sight of the redactor's code."""

SECRETS = r"""
== output env-file
OPENAI_API_KEY=«s¦k-proj-‹u120›»
ANTHROPIC_API_KEY=«s¦k-ant-api03-‹u93›AA»
export GH_TOKEN=«gh¦p_‹a36›»
DB_HOST=db¶DB_PASSWORD=«‹p›»¶DB_PORT=5432
SMTP_PASS='«‹p›»'
JWT_SECRET=«‹h64›»
APP_KEY=base64:«‹b43›=»
STRIPE_KEY=«s¦k_live_‹a40›»
MYSQL_PWD=«‹w›»
DD_API_KEY=«‹h32›»
NEXTAUTH_SECRET="«‹b43›=»"
SUPABASE_SERVICE_ROLE_KEY=«‹jwt›»
TWILIO_AUTH_TOKEN=«‹h32›»
BACKUP_PASSPHRASE="«‹phrase›»"
# OLD_ADMIN_PASSWORD=«‹p›»
ENCRYPTION_KEY=«‹h64›»
HEROKU_API_KEY=«‹id›»
declare -x VAULT_TOKEN="«hv¦s.‹u90›»"
RAILS_MASTER_KEY=«‹h32›»
TF_VAR_db_password=«‹w›»
== output credential-file
[default]¶aws_secret_access_key = «‹b40›»
aws_session_token = «IQoJ‹b240›»
//npm.example.com/:_authToken=«np¦m_‹a36›»
_auth=«‹basic›»
[pypi]¶username = __token__¶password = «py¦pi-AgE‹u120›»
machine git.example.com login ci password «‹w›»
machine api.example.com¶  login ci¶  password «‹h32›»
{"auths": {"registry.example.com": {"auth": "«‹basic›»"}}}
$ cat ~/.pgpass¶db.example.com:5432:app:app:«‹w›»
[client]¶user=root¶password=«‹p›»
git.example.com:¶    oauth_token: «gh¦o_‹a36›»
[registry]¶token = "«ci¦o‹a32›»"
:rubygems_api_key: «ruby¦gems_‹h48›»
<server><username>ci</username><password>«‹p›»</password></server>
signing.password=«‹w›»
users:¶- name: admin¶  user:¶    token: «‹a48›»
    client-key-data: «‹pem64›»
kind: Secret¶data:¶  password: «‹basic›»
- name: DB_PASSWORD¶  value: "«‹p›»"
[Interface]¶PrivateKey = «‹b43›=»
credentials "tf.example.com" {¶  token = "«‹a14›.atlas¦v1.‹a67›»"¶}
requirepass «‹w›»
environment:¶  - POSTGRES_PASSWORD=«‹w›»
grafana:¶  adminPassword: «‹p›»
spring.datasource.password=«‹p›»
<add key="ClearTextPassword" value="«‹a32›»" />
network={¶  ssid="office"¶  psk="«‹p›»"¶}
"client_secret": "«GOC¦SPX-‹u28›»",
== output private-key
-----BEGIN RSA PRIV¦ATE KEY-----¶MIIE‹b60›¶«‹b64›»¶-----END RSA PRIV¦ATE KEY-----
-----BEGIN OPENSSH PRIV¦ATE KEY-----¶‹b70›¶«‹b70›»¶-----END OPENSSH PRIV¦ATE KEY-----
$ head -3 key.pem¶-----BEGIN EC PRIV¦ATE KEY-----¶MHcC‹b60›¶«‹b64›»
"private_key": "-----BEGIN PRIV¦ATE KEY-----\n«‹b64›»\n-----END PRIV¦ATE KEY-----\n",
«AGE-SEC¦RET-KEY-1‹U58›»
DEPLOYER_PRIVATE_KEY=0x«‹h64›»
== output connection
DATABASE_URL=postgres://app:«‹w›»@db.example.com:5432/app
mongodb+srv://app:«‹a16›»@cluster.example.com/main?retryWrites=true
redis://:«‹h32›»@cache.test:6379/0
broker_url = "amqp://worker:«‹w›%21»@mq.test//"
Server=db.test;User Id=sa;Password=«‹p›»;Encrypt=true
jdbc:mysql://db.test/app?user=app&password=«‹w›»
AccountName=store;AccountKey=«‹b86›==»;EndpointSuffix=example.com
host=db.test user=app password=«‹w›» sslmode=require
origin https://oauth2:«gl¦pat-‹u20›»@git.example.com/a/b.git (fetch)
dsn := "app:«‹w›»@tcp(db.test:3306)/app"
== output source
SECRET_KEY = '«‹a20›#‹l9›(‹l9›!‹l9›»'
conn = connect(host="db.test", user="app", password="«‹p›»")
const apiKey = "«‹a32›»";
private static final String DB_PASSWORD = "«‹p›»";
define('DB_PASSWORD', '«‹p›»');
'password' => '«‹p›»',
os.environ["SERVICE_API_KEY"] = "«‹a40›»"
requests.get(url, auth=("deploy", "«‹p›»"))
headers = {"Authorization": "Bearer «‹a40›»"}
ClientSecret: "«‹a40›»",
const secret = process.env.JWT_SECRET || '«‹h40›»';
CREATE USER app WITH PASSWORD '«‹p›»';
CREATE USER 'app'@'%' IDENTIFIED BY '«‹p›»';
smtp.login("alerts@example.com", "«‹p›»")
api_token: str = "«‹h40›»"
ENV ADMIN_PASSWORD «‹w›»
== output log
> GET /v1/me HTTP/1.1¶> Authorization: Bearer «‹jwt›»
> Authorization: Basic «‹basic›»
< Set-Cookie: sessionid=«‹l32›»; HttpOnly; Path=/
X-Api-Key: «‹a32›»
+ docker login -u ci -p «‹w›» registry.example.com
Generated admin password: «‹a20›»
http://localhost:8888/lab?token=«‹h48›»
Unseal Key 1: «‹b44›»
kubeadm join cp.test:6443 --token «‹l6›.‹l16›»
DEBUG Config(user='app', password='«‹p›»', port=5432)
E   AssertionError: {'api_key': '«‹a32›»'} != {}
app 412 0.1 node server.js --db-password=«‹w›»
+ sonar-scanner -Dsonar.token=«sq¦p_‹h40›»
$env:AZURE_CLIENT_SECRET = "«‹a3›8Q¦~‹u34›»"
+ echo '«‹p›»' | docker login -u ci --password-stdin
== output vendor
using «xo¦xb-‹d12›-‹d13›-‹a24›» for the bot
«github¦_pat_‹a22›_‹a59›»
login("«h¦f_‹a34›»")
new Client("«AI¦zaSy‹u33›»")
mailer = Mail("«S¦G.‹u22›.‹u43›»")
doctl: «do¦p_v1_‹h64›»
shop: «shp¦at_‹h32›»
Your webhook signing secret is «wh¦sec_‹a32›»
Groq("«gs¦k_‹a52›»")
TELEGRAM_BOT=«‹d10›:A¦A‹u33›»
== response api
{"access_token":"«‹u60›»","token_type":"Bearer","expires_in":3600}
{"refresh_token":"«1/¦/0‹u80›»"}
{"id_token":"«‹jwt›»"}
{"Credentials":{"SecretAccessKey":"«‹b40›»"}}
<Credentials><SessionToken>«‹b200›»</SessionToken></Credentials>
{"auth":{"client_token":"«hv¦s.‹a24›»","renewable":true}}
{"token":"«gh¦s_‹a36›»","expires_at":"2026-01-01T00:00:00Z"}
{"user":"app","password":"«‹p›»"}
{"Name":"prod/db","SecretString":"{\"password\":\"«‹w›»\"}"}
{"Env":["PATH=/bin","REDIS_PASSWORD=«‹w›»"]}
{"apiKey":"«‹id›»"}
access_token=«‹h40›»&scope=repo
== header header
Authorization Bearer «‹a48›»
Authorization Basic «‹basic›»
Authorization Token «‹h40›»
Proxy-Authorization Basic «‹basic›»
x-api-key «‹a40›»
api-key «‹h32›»
Cookie theme=dark; session=«‹u43›»
Set-Cookie sid=«‹a32›»; Secure; HttpOnly
PRIVATE-TOKEN «‹u20›»
X-Amz-Security-Token «‹b160›»
Ocp-Apim-Subscription-Key «‹h32›»
== url url
https://api.example.com/v1/models?key=«AI¦zaSy‹u33›»
https://api.example.com/q?city=north&api_key=«‹h32›»
https://api.example.com/me?access_token=«‹a50›»
https://ci:«‹w›»@build.example.com/job
https://s3.example.com/a.zip?X-Amz-Expires=900&X-Amz-Signature=«‹h64›»
https://blob.example.com/c/f?sv=2022-11-02&sp=r&sig=«‹a43›%3D»
== form form
grant_type=client_credentials&client_id=app&client_secret=«‹a40›»
username=admin&password=«‹w›%21»
grant_type=refresh_token&refresh_token=«‹u64›»
user%5Bpassword%5D=«‹w›»&commit=Login
== env env
SERVICE_TOKEN the value is «‹a32›»
DB_PASSWORD «‹p›»
ACME_API_KEY rejected «‹h32›» (401)
PGPASSWORD argv: ['app', '«‹w›»']
== command command
mysql -u root -p«‹w›» app
curl -u 'admin:«‹p›»' https://api.example.com
curl -H 'Authorization: Bearer «‹a40›»' https://api.example.com
sshpass -p '«‹p›»' ssh deploy@host.test
redis-cli -a «‹w›» ping
PGPASSWORD='«‹p›»' psql -h db.test
agent --api-key «‹a32›» --verbose
kubectl create secret generic db --from-literal=password=«‹w›»
aws configure set aws_secret_access_key «‹b40›»
keytool -list -keystore app.jks -storepass «‹w›»
"""
