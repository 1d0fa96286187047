// JavaScript whose types `tsc` checks, so that the package works with no build. `api.d.ts` has the public ones.
// It is CommonJS, which both `import` and `require` load, so that a program has one `Permanent` whichever it uses.

"use strict";

const { Client } = require("./client.js");
const { Fatal, Later, Permanent, StepFailed, Unavailable, WorkroleError } = require("./errors.js");
const { serve } = require("./serve.js");
const { transaction } = require("./transaction.js");
const { Queue, oneTime, polled, work, workflow } = require("./work.js");

module.exports = {
  Client,
  Fatal,
  Later,
  Permanent,
  Queue,
  StepFailed,
  Unavailable,
  WorkroleError,
  oneTime,
  polled,
  serve,
  transaction,
  work,
  workflow,
};
