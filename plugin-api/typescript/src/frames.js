// Messages on a stream: each is its length as four little-endian bytes, and then that much JSON.

"use strict";

const { parse } = require("./json.js");

/** @param {string[]} texts */
function framed(texts) {
  const bytes = Buffer.allocUnsafe(texts.reduce((sum, text) => sum + 4 + Buffer.byteLength(text), 0));
  let end = 0;
  for (const text of texts) {
    const length = bytes.write(text, end + 4);
    end = bytes.writeUInt32LE(length, end) + length;
  }
  return bytes;
}

/** @param {import("node:stream").Readable} stream @param {(message: any) => void} receive */
function readFrames(stream, receive) {
  /** @type {Buffer[]} */
  let chunks = [];
  let size = 0;
  let needed = 4;
  stream.on("data", (/** @type {Buffer} */ chunk) => {
    chunks.push(chunk);
    size += chunk.length;
    if (size < needed) return;
    const bytes = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    let start = 0;
    for (;;) {
      needed = 4 + (size - start < 4 ? 0 : bytes.readUInt32LE(start));
      if (needed > size - start) break;
      receive(parse(bytes.toString("utf8", start + 4, start + needed)));
      start += needed;
    }
    chunks = start < size ? [bytes.subarray(start)] : [];
    size -= start;
  });
}

const MESSAGE_BYTES = 64 << 20;

/** Whether the host would refuse to read it. @param {string} text */
const isTooLong = (text) => text.length > MESSAGE_BYTES / 3 && Buffer.byteLength(text) > MESSAGE_BYTES;

module.exports = { framed, isTooLong, readFrames };
