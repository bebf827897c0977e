// Gives each process and worker of a run a name that no other has, and that is the same in every
// run. lineage.py does the same for Python, and explains the names.
"use strict";

const { randomBytes } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { basename } = require("node:path");
const log = require("./log.cjs");

const VARIABLE = "RETAPE_SHIM_LINEAGE";
// Options, sentences, paths, ports and ids may differ between runs, so they are no part of a name.
const STABLE_WORD = /^(?!tmp)([A-Za-z_][A-Za-z_.-]{0,31}[0-9]{0,3}(\.[a-z]+)?|[0-9]{1,3})$/;
const parent = process.env[VARIABLE] ?? "";
let claimed;

const stableWords = (words) =>
  words
    .filter((word) => STABLE_WORD.test(word))
    .slice(0, 8)
    .join(" ");

/** `name` with the number of processes that claimed it before. Appends to a file are ordered. */
function claim(name) {
  const token = randomBytes(8).toString("hex");
  log.write("process", name, token);
  try {
    const text = readFileSync(process.env.RETAPE_SHIM_LOG, "utf8");
    const end = text.indexOf(token);
    if (end >= 0) return `${name}#${text.slice(0, end).split(`process\t${name}\t`).length - 1}`;
  } catch {
    // The run has ended. The name cannot be stable, but it is still unique.
  }
  return `${name}#${token}`;
}

exports.name = () => {
  if (claimed === undefined) {
    const { threadId } = require("node:worker_threads");
    const [, program = "", ...rest] = process.argv;
    const worker = threadId ? `(worker ${threadId})` : "";
    claimed = claim(`${parent}/${stableWords([basename(program), ...rest])}${worker}`);
  }
  return claimed;
};

/** Numbers the children that may run at the same time. Synchronous ones claim names in order. */
exports.install = () => {
  const { prototype } = require("node:child_process").ChildProcess;
  const original = prototype.spawn;
  const children = new Map();
  prototype.spawn = function spawn(options) {
    if (options?.envPairs?.some((pair) => pair.startsWith("RETAPE_SHIM_SEED="))) {
      const kind = stableWords((options.args ?? []).map((word) => basename(String(word))));
      children.set(kind, (children.get(kind) ?? 0) + 1);
      options.envPairs = options.envPairs.filter((pair) => !pair.startsWith(`${VARIABLE}=`));
      options.envPairs.push(`${VARIABLE}=${exports.name()}/${children.get(kind)}`);
    }
    return original.call(this, options);
  };
};
