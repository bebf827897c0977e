// Seeds Math.random.
//
// Each package under node_modules draws from a sequence of its own, and the agent's code from
// another. An SDK that draws once more in a replay, for the jitter of a retry, therefore does not
// shift the numbers that the agent gets.
"use strict";

// Finding the caller takes microseconds, so draws beyond this number share one sequence.
const ATTRIBUTED_DRAWS = 20_000;

/** A generator of numbers in [0, 1) with 53 random bits, by the sfc32 algorithm. */
function sequence(text) {
  const digest = require("node:crypto").createHash("sha256").update(text).digest();
  const state = Int32Array.from([0, 4, 8, 12], (offset) => digest.readInt32LE(offset));
  const next = () => {
    const result = (state[0] + state[1] + state[3]++) | 0;
    state[0] = state[1] ^ (state[1] >>> 9);
    state[1] = state[2] + (state[2] << 3);
    state[2] = ((state[2] << 21) | (state[2] >>> 11)) + result;
    return result;
  };
  return () => ((next() >>> 5) * 2 ** 26 + (next() >>> 6)) / 2 ** 53;
}

/** The package whose code called `callee`: "node:" for Node's own, and "" for the agent's. */
function callingPackage(callee) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  // Reflect.set does not throw under --frozen-intrinsics.
  if (!Reflect.set(Error, "stackTraceLimit", 1)) return "";
  try {
    Error.prepareStackTrace = (_, sites) => sites;
    const holder = {};
    Error.captureStackTrace(holder, callee);
    const file = holder.stack?.[0]?.getFileName?.() ?? "";
    if (file.startsWith("node:")) return "node:";
    return /.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file)?.[1] ?? "";
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  }
}

exports.install = () => {
  const seed = process.env.RETAPE_SHIM_SEED;
  if (!seed) return;
  const lineage = require("./lineage.cjs");
  lineage.install();
  require("./generated.cjs").install();

  const sequences = new Map();
  let draws = 0;
  const random = () => {
    const owner = draws++ < ATTRIBUTED_DRAWS ? callingPackage(random) : "*";
    if (!sequences.has(owner)) sequences.set(owner, sequence(`${seed} ${lineage.name()} ${owner}`));
    return sequences.get(owner)();
  };
  Reflect.set(Math, "random", random);
};
