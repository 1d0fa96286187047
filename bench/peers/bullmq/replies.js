// 50,000 square roots through BullMQ with 1,000 in flight, the worker in a second process, every answer checked.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Queue, QueueEvents, Worker } from 'bullmq';
import { Redis } from 'ioredis';

const REQUESTS = 50_000;
const url = process.argv.find((argument) => argument.startsWith('url=')).slice(4);
const connect = () => ({ connection: new Redis(url, { maxRetriesPerRequest: null }) });

if (process.send) {
  // Finished jobs are kept, since waitUntilFinished fails on one that is gone.
  await new Worker('q', async (job) => Math.sqrt(job.data.n), { ...connect(), concurrency: 250 }).waitUntilReady();
  process.on('disconnect', () => process.exit(0));
  process.send('ready');
} else {
  const queue = new Queue('q', connect());
  const events = new QueueEvents('q', connect());
  queue.setMaxListeners(0);
  await Promise.all([events.waitUntilReady(), once(fork(process.argv[1], process.argv.slice(2)), 'message')]);
  await sleep(300);
  let next = 0;
  const caller = async () => {
    while (next < REQUESTS) {
      const n = next++;
      const root = await (await queue.add('sqrt', { n, msg: 'hello world' })).waitUntilFinished(events);
      if (root !== Math.sqrt(n)) throw new Error(`wrong reply ${root} for ${n}`);
    }
  };
  const started = performance.now();
  await Promise.all(Array.from({ length: 1000 }, caller));
  process.stdout.write(`R rate ${REQUESTS / ((performance.now() - started) / 1e3)}\n`, () => process.exit(0));
}
