// Sets the agent's wall clock.
"use strict";

exports.install = () => {};
