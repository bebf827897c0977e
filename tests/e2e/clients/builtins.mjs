// Posts to each URL given with Node's own clients.
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";
import tls from "node:tls";

function post(url, options, body = "hello") {
  const client = url.startsWith("https") ? https : http;
  return new Promise((resolve, reject) => {
    const request = client.request(url, { method: "POST", ...options }, (r) => resolve(text(r)));
    request.on("error", reject).end(body);
  });
}

for (const base of process.argv.slice(2)) {
  const secure = base.startsWith("https");
  for (const [name, body] of [["fetch", "hello"], ["fetch-large", "x".repeat(300_000)]]) {
    console.log(await (await fetch(`${base}/${name}`, { method: "POST", body })).text());
  }
  console.log(await post(`${base}/request`));
  console.log(await post(`${base}/request-large`, {}, "x".repeat(300_000)));

  const agent = new (secure ? https : http).Agent({ keepAlive: true, ca: tls.rootCertificates[0] });
  console.log(await post(`${base}/agent`, { agent }));

  const createConnection = ({ host, port }) => (secure ? tls : net).connect({ host, port });
  const headers = { Connection: "close" };
  console.log(await post(`${base}/no-agent`, { createConnection, headers }));
}
