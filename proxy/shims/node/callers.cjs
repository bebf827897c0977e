// Says which thread or task makes each call.
"use strict";

exports.install = () => {};
