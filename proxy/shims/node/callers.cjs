// Labels each request by its order of creation, which a race to connect does not change.
//
// Requests for one method and path are numbered from 1 for as long as any of them is unanswered.
// A call that is added to the agent therefore renumbers no later group.
"use strict";

const channels = require("node:diagnostics_channel");
const http = require("node:http");
const log = require("./log.cjs");

const PROCESS = process.env.RETAPE_SHIM_CALLER ? `${process.env.RETAPE_SHIM_CALLER}/` : "";
const groups = new Map();
const unanswered = new WeakMap();

function created(request) {
  const key = `${request.method} ${request.origin ?? request.host} ${request.path?.split("?")[0]}`;
  const group = groups.get(key) ?? { key, created: 0, open: 0 };
  groups.set(key, group);
  group.open += 1;
  unanswered.set(request, { group, label: `${PROCESS}request.${++group.created}` });
}

function answered(request) {
  const group = unanswered.get(request)?.group;
  unanswered.delete(request);
  if (group && --group.open === 0) groups.delete(group.key);
}

/** Tells the run that `request` is the next to be sent on `socket`. */
function announce(request, socket) {
  const label = unanswered.get(request)?.label;
  // TLS through the proxy runs over a stream that http.cjs puts around the TCP socket.
  const tcp = socket?.[Symbol.for("retape.socket")] ?? socket;
  const write = () => tcp.localPort && log.write("caller", tcp.localPort, label);
  if (!label || !tcp) return;
  if (tcp.connecting) tcp.prependOnceListener("connect", write);
  else write();
}

exports.install = () => {
  channels.subscribe("undici:request:create", ({ request }) => created(request));
  channels.subscribe("undici:client:sendHeaders", (sent) => announce(sent.request, sent.socket));
  for (const event of ["headers", "error"]) {
    channels.subscribe(`undici:request:${event}`, ({ request }) => answered(request));
  }
  const original = http.ClientRequest.prototype.onSocket;
  http.ClientRequest.prototype.onSocket = function (socket, ...rest) {
    created(this);
    this.once("close", () => answered(this));
    announce(this, socket);
    return original.call(this, socket, ...rest);
  };
  channels.subscribe("http.client.response.finish", ({ request }) => answered(request));
};
