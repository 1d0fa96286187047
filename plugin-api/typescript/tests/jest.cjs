/* global expect, jest, test */

const { Permanent, work } = require("../src/index.js");
const { TestHost, run } = require("../src/testing.js");

test("under Jest, with its mocks and its fake timers", async () => {
  jest.useFakeTimers();
  const send = jest.fn().mockRejectedValueOnce(new Error("down")).mockResolvedValue({ sent: [1] });
  const mail = work({ name: "mail", backoff: "1h" }, (_, to) => send(to));
  const host = await TestHost.create([mail]);
  const id = await host.enqueue(mail, { to: "ada" });
  await host.advance("1 day");
  expect(await host.result(id)).toStrictEqual({ sent: [1] });
  expect(send.mock.calls).toStrictEqual([[{ to: "ada" }], [{ to: "ada" }]]);
  await host.close();
  await expect(run(work({ name: "w" }, () => Promise.reject(new Permanent("no"))))).rejects.toThrow(Permanent);
}, 60_000);
