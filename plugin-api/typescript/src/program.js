// Where the `workrole` program is.

"use strict";

const { existsSync, statSync } = require("node:fs");
const { join } = require("node:path");

const PLATFORM = `${process.platform}-${process.arch}`;
const FILE = process.platform === "win32" ? "workrole.exe" : "workrole";
const MISSING = `install the package @workrole/${PLATFORM}, which npm leaves out with --omit=optional, or set WORKROLE_BIN to the program`;

/** For a package that is linked from a checkout: the latest that cargo has built there. */
function builtProgram() {
  const checkout = join(__dirname, "..", "..", "..");
  if (!existsSync(join(checkout, "plugin-api", "typescript"))) return undefined;
  const built = ["release", "debug"].map((profile) => join(checkout, "target", profile, FILE)).filter((file) => existsSync(file));
  return built.toSorted((a, b) => statSync(b).mtimeMs - statSync(a).mtimeMs)[0];
}

/** The one that is named, else the one that came with this package. @returns {string | undefined} */
function installedProgram() {
  if (process.env.WORKROLE_BIN) return process.env.WORKROLE_BIN;
  const packages = (require.resolve.paths("@workrole/program") ?? []).map((modules) => join(modules, "@workrole", PLATFORM, "bin"));
  const files = [join(__dirname, "..", "bin", PLATFORM), ...packages].map((folder) => join(folder, FILE));
  return files.find((file) => existsSync(file)) ?? builtProgram();
}

module.exports = { FILE, MISSING, installedProgram };
