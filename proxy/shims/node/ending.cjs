// Logs how a Node process ends. The event is that of the Python shim's ending.py.
"use strict";

const { isMainThread } = require("node:worker_threads");
const log = require("./log.cjs");

const MESSAGE_CHARS = 65536;

/** The type and message of a thrown value, which need not be an Error. */
function describe(thrown) {
  try {
    const type = thrown?.constructor?.name || typeof thrown;
    const message = thrown?.message ?? JSON.stringify(thrown) ?? "";
    return [String(type).replace(/\s/g, " "), String(message).slice(0, MESSAGE_CHARS)];
  } catch {
    return [typeof thrown, ""]; // The value is circular, or one of its getters threw.
  }
}

exports.install = () => {
  if (!isMainThread) return;
  let [type, message] = ["", ""];
  process.on("uncaughtExceptionMonitor", (thrown) => {
    [type, message] = describe(thrown);
    // A process that gets this far has handled the exception, and lives on.
    setImmediate(() => ([type, message] = ["", ""])).unref();
  });
  process.on("exit", () => {
    log.write("ended", process.pid, type, Buffer.from(message).toString("hex"));
  });
};
