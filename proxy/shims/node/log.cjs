// Tells the run what happens inside the agent, by appending to the file in RETAPE_SHIM_LOG.
"use strict";

const { constants, writeFileSync } = require("node:fs");

/** Appends one event. No field may hold a tab or a line break. */
exports.write = (kind, ...fields) => {
  const path = process.env.RETAPE_SHIM_LOG;
  if (!path) return;
  try {
    const flag = constants.O_WRONLY | constants.O_APPEND;
    writeFileSync(path, `${[kind, ...fields].join("\t")}\n`, { flag });
  } catch {
    // The run has ended or the disk is full, and neither may break the agent's own call.
  }
};
