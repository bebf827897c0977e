// Sends Node's HTTP clients through retape.
//
// A connection is redirected only while an HTTP client is opening it, so other protocols keep
// their own sockets. Host names go to the proxy unresolved. RETAPE_SHIM_PROXY (a URL) and
// RETAPE_SHIM_CA (a file) are read at each connection; while the first is unset, nothing changes.
"use strict";

const channels = require("node:diagnostics_channel");
const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const { Duplex } = require("node:stream");
const tls = require("node:tls");

const PROXY_REQUEST = /^[A-Z]+ [^/*]/;

let insideHttp = false;
let announcedPort = null;

/** Wraps a function so that the connections it opens before it returns count as HTTP. */
function asHttp(original) {
  return function (...args) {
    const before = insideHttp;
    insideHttp = true;
    try {
      return original.apply(this, args);
    } finally {
      insideHttp = before;
    }
  };
}

/** Notes the port that undici, the client behind fetch, is about to connect to. */
function announce({ connectParams: { port, protocol } }) {
  announcedPort = Number(port) || (protocol === "https:" ? 443 : 80);
  queueMicrotask(() => (announcedPort = null));
}

/** The proxy's address, if a connection with these options should go there. */
function proxyFor(options) {
  const url = process.env.RETAPE_SHIM_PROXY;
  if (!url || !options?.port || options.path) return null;
  if (!insideHttp && Number(options.port) !== announcedPort) return null;
  const { hostname, port } = new URL(url);
  return { host: hostname, port: Number(port) };
}

/** Holds back the first write on a socket to the proxy until a tunnel to `target` is open. */
function tunnel(socket, target) {
  function hold(first, resume, fail) {
    delete socket._write;
    delete socket._writev;
    // If the client has its own proxy, retape replaces that proxy.
    if (PROXY_REQUEST.test(first.slice(0, 32).toString())) return resume();

    let reply = "";
    socket.push = (data) => {
      reply += data?.toString("latin1") ?? "";
      if (data && !reply.includes("\r\n\r\n")) return true;
      delete socket.push;
      if (data && /^\S+ 200\b/.test(reply)) resume();
      else fail(new Error(`retape opened no tunnel: ${reply.split("\r\n")[0] || "it hung up"}`));
      return true;
    };
    const request = `CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`;
    socket._write(request, "latin1", (error) => error && socket.destroy(error));
  }
  socket._write = (data, encoding, done) =>
    hold(data, () => socket._write(data, encoding, done), done);
  socket._writev = (chunks, done) =>
    hold(chunks[0].chunk, () => socket._writev(chunks, done), done);
}

/** Hides a socket from TLS, which would take over its descriptor before the tunnel is open. */
function asStream(socket) {
  const stream = new Duplex({
    read: () => socket.resume(),
    write: (data, encoding, done) => socket.write(data, done),
    final: (done) => socket.end(() => done()),
    destroy(error, done) {
      socket.destroy();
      done(error);
    },
  });
  socket.on("data", (data) => stream.push(data) || socket.pause());
  socket.on("end", () => stream.push(null));
  socket.on("error", (error) => stream.destroy(error));
  return stream;
}

/** Adds retape's CA for a client with its own CAs, which ignores NODE_EXTRA_CA_CERTS. */
function withCa(options) {
  const file = process.env.RETAPE_SHIM_CA;
  if (!file || !(options.ca || options.secureContext)) return options;
  const ca = fs.readFileSync(file);
  options.secureContext?.context.addCACert(ca);
  return { ...options, ca: [options.ca ?? [], ca].flat() };
}

function patchSockets() {
  const original = net.Socket.prototype.connect;
  net.Socket.prototype.connect = function (...args) {
    // net.connect passes its arguments on as one array.
    const [options, listener] = Array.isArray(args[0]) ? args[0] : args;
    const proxy = !this.encrypted && proxyFor(options);
    if (!proxy) return original.apply(this, args);

    announcedPort = null;
    const host = options.host || "localhost";
    if (host !== proxy.host || Number(options.port) !== proxy.port) {
      tunnel(this, `${net.isIPv6(host) ? `[${host}]` : host}:${options.port}`);
    }
    return original.call(this, proxy, listener ?? undefined);
  };
}

function patchTls() {
  const original = tls.connect;
  tls.connect = function (...args) {
    const [options, ...rest] = args;
    if (!proxyFor(options)) return original.apply(this, args);
    if (options.socket) return original.call(this, withCa(options), ...rest);

    const socket = net.connect({ host: options.host, port: options.port, noDelay: true });
    const secure = original.call(this, { ...withCa(options), socket: asStream(socket) }, ...rest);
    secure[Symbol.for("retape.socket")] = socket;
    // An idle connection in a pool must not keep the process alive.
    for (const name of ["ref", "unref"]) {
      secure[name] = () => (socket[name](), secure);
    }
    return secure;
  };
}

exports.install = () => {
  patchSockets();
  patchTls();
  channels.subscribe("undici:client:beforeConnect", announce);
  for (const client of [http, https]) {
    client.Agent.prototype.createConnection = asHttp(client.Agent.prototype.createConnection);
    // A request may connect without an http.Agent, as WebSocket clients do.
    client.request = asHttp(client.request);
    client.get = asHttp(client.get);
  }
};
