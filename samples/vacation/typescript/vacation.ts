// A request for a vacation, which waits for a manager's decision and tells the employee of each step.
//
//   npm install && npm run build && npx workrole run dist/vacation.js

import { type Context, type Notice, work, workflow } from "workrole";
import { z } from "zod";

const Request = z.object({
  employee: z.string(),
  /** How long the manager has, such as "3 days". */
  wait: z.string(),
  on_timeout: z.enum(["terminate", "continue", "remind"]),
});

const Decision = z.object({ approved: z.boolean() });

export const vacation = workflow({ name: "vacation", validate: Request }, async (flow, request) => {
  flow.notify(notice, request.employee);

  await flow.step("reserve", () => calendar(flow.context, flow.key, "reserved"), {
    compensate: () => ({ queue: release, payload: flow.key }),
  });

  const decision = await flow.signal("decision", { validate: Decision, timeout: request.wait, onTimeout: request.on_timeout });
  const approved = decision?.approved ?? false;

  if (approved) {
    await flow.step("book", () => calendar(flow.context, flow.key, "booked"));
  } else {
    await flow.step("decline", () => calendar(flow.context, flow.key, "free"));
  }
  return { approved, answered: decision !== undefined };
});

/** Undoes `reserve`, when the request times out or is cancelled. */
export const release = work({ name: "vacation-release" }, (ctx, request: string) => calendar(ctx, request, "free"));

/** Only logs, so that the sample needs no mail server. */
export const notice = work({ name: "vacation-notice", concurrency: 1 }, (ctx, { to, subject }: Notice) => {
  ctx.log.info(`to ${to}: ${subject}`);
});

/** The store's state stands in for the company's calendar. Setting an entry twice does no harm, as a step requires. */
function calendar(ctx: Pick<Context, "writeState">, request: string, days: string) {
  return ctx.writeState(`calendar/${request}`, days);
}
