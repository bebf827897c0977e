// Seeds the agent's random numbers.
"use strict";

exports.install = () => {};
