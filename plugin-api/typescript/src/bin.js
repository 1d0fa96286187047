#!/usr/bin/env node
// `npx workrole`: runs the program, and stays out of its way.

"use strict";

const { spawn } = require("node:child_process");
const { existsSync, realpathSync } = require("node:fs");
const { constants } = require("node:os");
const { delimiter, join } = require("node:path");
const { FILE, MISSING, installedProgram } = require("./program.js");

/** npm puts this very script first on the `PATH`. */
function programOnPath() {
  const files = (process.env.PATH ?? "").split(delimiter).filter((folder) => !folder.includes("node_modules")).map((folder) => join(folder, FILE));
  return files.find((file) => existsSync(file) && !realpathSync(file).endsWith(".js"));
}

/** @param {string} why @returns {never} */
function fail(why) {
  console.error(`error: ${why}`);
  process.exit(1);
}

/** @param {string} program @param {string[]} args @param {NodeJS.ProcessEnv} env @param {boolean} isUnderNpm */
function supervise(program, args, env, isUnderNpm) {
  // A terminal or a service manager signals both processes. The variable tells the host to count that as one signal.
  const host = spawn(program, args, { stdio: "inherit", env: { ...env, WORKROLE_SHIM: "1" } });
  let isStopping = false;
  /** @param {NodeJS.Signals} signal */
  const passOn = (signal) => {
    isStopping = true;
    // On Windows the console has told the host already, and `kill` would end it at once.
    if (process.platform !== "win32") host.kill(signal);
  };
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"]) process.on(signal, passOn);
  if (isUnderNpm) {
    // npm passes a signal only to its `sh -c`, which dies of it and tells nobody.
    const shell = process.ppid;
    setInterval(() => {
      if (process.ppid !== shell && !isStopping) passOn("SIGTERM");
    }, 100);
  }
  host.on("error", (error) => fail(`cannot start ${program}: ${error.message}`));
  host.on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal ?? "SIGKILL"]));
}

const program = installedProgram() ?? programOnPath() ?? fail(`the workrole program is missing; ${MISSING}`);
const args = process.argv.slice(2);
const env = { WORKROLE_NODE: process.execPath, ...process.env };
// A script that has put the host in the background means it to outlive the shell.
const script = process.env.npm_lifecycle_script ?? "";
const isUnderNpm = /\bworkrole\b/.test(script) && !/(?<![&>])&(?![&>])/.test(script);

// From Node.js 22.15 on, the program can take this process's place.
const { execve } = /** @type {{ execve?: Function }} */ (process);
if (execve && process.platform !== "win32" && !isUnderNpm && existsSync(program)) execve(program, [program, ...args], env);
else supervise(program, args, env, isUnderNpm);
