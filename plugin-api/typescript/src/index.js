// JavaScript whose types `tsc` checks, so that the package works with no build. `api.d.ts` has the public ones.
// It is CommonJS, which both `import` and `require` load, so that a program has one `Permanent` whichever it uses.

"use strict";

const { Client, transaction } = require("./client.js");
const { Fatal, Later, Permanent, Unavailable, WorkroleError } = require("./errors.js");
const { serve } = require("./serve.js");
const { oneTime, polled, work } = require("./work.js");

module.exports = { Client, Fatal, Later, Permanent, Unavailable, WorkroleError, oneTime, polled, serve, transaction, work };
