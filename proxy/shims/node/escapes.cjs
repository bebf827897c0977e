// Logs the connections that do not go through retape. It never changes where a connection goes.
//
// The events are those of the Python shim's escapes.py. Install this module before http.cjs, so
// that it sees the address to which a connection was redirected.
"use strict";

const net = require("node:net");
const { resolve } = require("node:path");
const log = require("./log.cjs");

const printable = (text) => String(text).replace(/[\0-\x1f]/g, encodeURIComponent);
const socketPath = (path) => printable(path[0] === "\0" ? `@${path.slice(1)}` : resolve(path));

/** The options that the arguments of `socket.connect` stand for. */
function optionsOf(args) {
  // net.connect passes its arguments on as one array.
  const [first, second] = Array.isArray(args[0]) ? args[0] : args;
  if (typeof first === "object") return first ?? {};
  if (typeof first === "string" && !(Number(first) >= 0)) return { path: first };
  return { port: first, host: typeof second === "string" ? second : undefined };
}

function noteConnect({ path, host, port }) {
  if (path) return log.write("connect", socketPath(path), "", "");
  const name = printable(host || "localhost");
  if (process.env.RETAPE_SHIM_PROXY === `http://${name}:${port}`) return;
  log.write("connect", name, Number(port), name);
}

function noteListening() {
  const address = this.address();
  if (address) log.write("bind", address.port ?? socketPath(address));
}

exports.install = () => {
  const { connect } = net.Socket.prototype;
  net.Socket.prototype.connect = function (...args) {
    const result = connect.apply(this, args); // Throws if the arguments are invalid.
    noteConnect(optionsOf(args));
    return result;
  };
  const { listen } = net.Server.prototype;
  net.Server.prototype.listen = function (...args) {
    this.prependOnceListener("listening", noteListening);
    return listen.apply(this, args);
  };
};
