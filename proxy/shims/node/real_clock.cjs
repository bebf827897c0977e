// Logs the ways in which the real time may reach an agent whose clock is set.
"use strict";

const log = require("./log.cjs");

function logChildren(owner, name, programOf) {
  const start = owner[name];
  owner[name] = function (...args) {
    log.write("child", /(?:^|\/)([\w.]+)$/.exec(programOf(...args))?.[1] ?? "");
    return start.apply(this, args);
  };
}

/** Call it at the start of a process, before its clock is set. */
exports.watch = () => {
  const today = new Date().toISOString().slice(0, 10);
  const isGiven =
    process.argv.slice(2).some((word) => word.includes(today.slice(0, 4))) ||
    Object.values(process.env).some((value) => value.includes(today));
  log.write("clock", process.pid, process.ppid, Number(isGiven));
  const children = require("node:child_process");
  logChildren(children.ChildProcess.prototype, "spawn", (options) => options?.file);
  logChildren(children, "spawnSync", String);
  logChildren(children, "execFileSync", String);
  logChildren(children, "execSync", () => "");
  // A launcher may replace itself with a native program. Older versions of Node cannot.
  if (process.execve) logChildren(process, "execve", String);
};
