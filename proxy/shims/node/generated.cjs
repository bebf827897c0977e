// Tells the run which ids and temporary names the agent generates. Their values are not changed.
"use strict";

const crypto = require("node:crypto");
const fs = require("node:fs");
const log = require("./log.cjs");

const noteId = (id) => log.write("generated", id);
// mkdtemp appends six random characters to the prefix.
const noteFolder = (path) => log.write("generated", String(path).slice(-6));

/** Replaces `owner[name]` with a function that passes each result to `note`. */
function watch(owner, name, note) {
  const original = owner[name];
  if (typeof original !== "function") return;
  owner[name] = {
    [name](...args) {
      const result = original.apply(this, args);
      if (result instanceof Promise) return result.then((value) => (note(value), value));
      note(result);
      return result;
    },
  }[name];
}

exports.install = () => {
  watch(crypto, "randomUUID", noteId);
  watch(Object.getPrototypeOf(crypto.webcrypto), "randomUUID", noteId);
  watch(fs, "mkdtempSync", noteFolder);
  watch(fs.promises, "mkdtemp", noteFolder);
  const original = fs.mkdtemp;
  fs.mkdtemp = function mkdtemp(...args) {
    const done = args.at(-1);
    if (typeof done === "function") {
      args[args.length - 1] = (...outcome) => {
        if (!outcome[0]) noteFolder(outcome[1]);
        done(...outcome);
      };
    }
    return original.apply(this, args);
  };
  require("node:module").syncBuiltinESMExports();
};
