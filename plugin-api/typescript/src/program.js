// Where the `workrole` program is.

"use strict";

const { existsSync } = require("node:fs");
const { join } = require("node:path");

const PLATFORM = `${process.platform}-${process.arch}`;
const FILE = process.platform === "win32" ? "workrole.exe" : "workrole";
const MISSING = `install the package @workrole/${PLATFORM}, which npm leaves out with --omit=optional, or set WORKROLE_BIN to the program`;

/** The one that is named, else the one that came with this package. @returns {string | undefined} */
function installedProgram() {
  if (process.env.WORKROLE_BIN) return process.env.WORKROLE_BIN;
  const folders = (require.resolve.paths("@workrole/program") ?? []).map((modules) => join(modules, "@workrole", PLATFORM, "bin"));
  return [join(__dirname, "..", "bin", PLATFORM), ...folders].map((folder) => join(folder, FILE)).find((file) => existsSync(file));
}

module.exports = { MISSING, installedProgram };
