// What `workrole run FILE...` starts.

"use strict";

const { serveFiles } = require("./serve.js");

serveFiles(process.argv.slice(2)).catch((error) => {
  if (error?.code === "ERR_UNKNOWN_FILE_EXTENSION") {
    const fix = "compile it with tsc, use Node.js 22.18 or later, or install tsx and set NODE_OPTIONS=--import=tsx";
    console.error(`${error.message}: Node.js ${process.versions.node} does not run TypeScript; ${fix}`);
    process.exit(1);
  }
  // Node.js then prints it with its place in the source.
  throw error;
});
