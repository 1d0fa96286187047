// Following a job, an instance or a batch, a page at a time. A follower that is slow holds only its page.

"use strict";

/** @import * as Api from "./api.js" */

const { setTimeout: sleep } = require("node:timers/promises");
const { WorkroleError } = require("./errors.js");
const { hostOptions } = require("./job.js");

/** How long the host holds a request, which is under the timeouts of most proxies. */
const WAIT = "20s";
const RETRY_DELAY = 500;
/** After a lost connection it tries for this long, which lets a host restart. */
const RETRY_FOR = 60_000;

/** @param {unknown} error */
const isDisconnect = (error) => error instanceof WorkroleError && ["unavailable", "uncertain"].includes(error.code);

/**
 * @param {(route: string, signal?: AbortSignal) => Promise<{ events: Api.Event[], ended: boolean }>} get
 * @param {string} subject @param {Api.FollowOptions} options
 */
async function* follow(get, subject, { signal, ...options } = {}) {
  let { after = 0 } = hostOptions(options, ["after"]);
  let hasBegun = false;
  let disconnectedAt;
  for (;;) {
    let page;
    try {
      signal?.throwIfAborted();
      // The first request does not wait, so that a wrong address is soon known.
      page = await get(`${subject}/events?after=${encodeURIComponent(after)}&wait=${hasBegun ? WAIT : "0s"}`, signal);
    } catch (error) {
      signal?.throwIfAborted();
      disconnectedAt ??= performance.now();
      if (!hasBegun || !isDisconnect(error) || performance.now() - disconnectedAt > RETRY_FOR) throw error;
      await sleep(RETRY_DELAY);
      continue;
    }
    hasBegun = true;
    disconnectedAt = undefined;
    after = page.events.at(-1)?.n ?? after;
    yield* page.events;
    if (page.ended) return;
  }
}

module.exports = { follow };
