// A folder with the package installed, in which a test runs the real program.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const PACKAGE = fileURLToPath(new URL("..", import.meta.url));

/** Gives the first value that is truthy. */
export async function until(probe) {
  for (const deadline = Date.now() + 60_000; Date.now() < deadline; await setTimeout(20)) {
    const found = await probe();
    if (found) return found;
  }
  throw new Error(`it never came true: ${probe}`);
}

export function isAlive(pid) {
  try {
    return !/\) Z /.test(fs.readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}

export class Site {
  env = { PATH: process.env.PATH, HOME: process.env.HOME, WORKROLE_BIN: process.env.WORKROLE_BIN, WORKROLE_NODE: process.execPath };
  #started = [];

  constructor(t, files = {}) {
    this.folder = fs.mkdtempSync(join(tmpdir(), "workrole-"));
    fs.mkdirSync(this.path("node_modules"));
    fs.symlinkSync(PACKAGE, this.path("node_modules/workrole"));
    for (const [name, text] of Object.entries(files)) this.write(name, text);
    t.after(async () => {
      for (const child of this.#started) child.kill("SIGKILL");
      await Promise.all(this.#started.map((child) => child.exited));
      fs.rmSync(this.folder, { recursive: true, maxRetries: 5 });
    });
  }

  path(name) {
    return join(this.folder, name);
  }

  write(name, text) {
    fs.writeFileSync(this.path(name), text);
  }

  lines(name) {
    return fs.existsSync(this.path(name)) ? fs.readFileSync(this.path(name), "utf8").split("\n").slice(0, -1) : [];
  }

  run(program, ...words) {
    return execFileSync(program, words, { cwd: this.folder, env: this.env, stdio: "pipe", timeout: 60_000 }).toString().trim();
  }

  workrole(...words) {
    return this.run(process.env.WORKROLE_BIN, ...words);
  }

  /** The child has what it has printed in `log`, and its status in the promise `exited`. */
  spawn(program, words, options) {
    const child = spawn(program, words, { cwd: this.folder, env: this.env, ...options });
    child.log = "";
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (child.log += text));
    child.exited = once(child, "exit").then(([code, signal]) => code ?? signal);
    this.#started.push(child);
    return child;
  }

  host(...words) {
    return this.spawn(process.env.WORKROLE_BIN, ["run", ...words]);
  }
}
