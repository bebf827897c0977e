// The code that retape runs inside a Node agent. Loaded with --require, on Node 20 and up.
"use strict";

const INSTALLED = Symbol.for("retape.shim");

if (!globalThis[INSTALLED]) {
  globalThis[INSTALLED] = true;
  for (const concern of ["ending", "escapes", "http", "callers", "clock", "randomness"]) {
    require(`./node/${concern}.cjs`).install();
  }
}
