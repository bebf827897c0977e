// Speaks a protocol that is not HTTP, to a plain port and a TLS one, beside a fetch.
import net from "node:net";
import { text } from "node:stream/consumers";
import tls from "node:tls";

const [plain, secure] = process.argv.slice(2).map(Number);
const page = fetch(process.env.PAGE);
const greetings = [
  text(net.connect({ host: "localhost", port: plain })),
  text(tls.connect({ host: "localhost", port: secure })),
];
console.log((await Promise.all(greetings)).join("\n"));
await (await page).text();
