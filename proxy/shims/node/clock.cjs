// Moves the agent's wall clock by the nanoseconds in RETAPE_SHIM_CLOCK. Monotonic clocks stay real.
"use strict";

function patchDate(offsetMs) {
  const RealDate = Date;
  const realNow = Date.now;
  const now = () => realNow() + offsetMs;
  RealDate.now = now;
  // A proxy shares the prototype, so that dates made by Node itself are still instances of Date.
  globalThis.Date = RealDate.prototype.constructor = new Proxy(RealDate, {
    apply: () => new RealDate(now()).toString(),
    construct: (target, args, newTarget) =>
      Reflect.construct(target, args.length ? args : [now()], newTarget),
  });
  return now;
}

function patchIntl(now) {
  // Intl.DateTimeFormat is missing from a Node that was built without ICU.
  const prototype = globalThis.Intl?.DateTimeFormat.prototype;
  if (!prototype) return;
  const { formatToParts } = prototype;
  const boundFormat = Object.getOwnPropertyDescriptor(prototype, "format").get;
  prototype.formatToParts = function (date = now()) {
    return formatToParts.call(this, date);
  };
  Object.defineProperty(prototype, "format", {
    get() {
      const format = boundFormat.call(this);
      return (date = now()) => format(date);
    },
  });
}

function patchTimeOrigin(offsetMs) {
  const value = performance.timeOrigin + offsetMs;
  Object.defineProperty(performance, "timeOrigin", { value, configurable: true, writable: true });
}

exports.install = () => {
  const offset = process.env.RETAPE_SHIM_CLOCK ?? "";
  if (!/^-?\d+$/.test(offset)) return;
  require("./real_clock.cjs").watch();
  const offsetMs = Math.round(Number(offset) / 1e6);
  patchIntl(patchDate(offsetMs));
  patchTimeOrigin(offsetMs);
};
