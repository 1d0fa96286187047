/** Milliseconds, or text like "500ms", "90s" or "2h 30m". */
export type Duration = number | string;

export interface JobOptions {
  priority?: number;
  delay?: Duration;
  at?: Date;
  key?: string;
  group?: string;
  batch?: string;
  expires?: Duration;
  onDuplicate?: "keep" | "replace";
  keepKey?: Duration;
  meta?: Record<string, string>;
}

/** The new job; or, if it was not `created`, the one that has its key. */
export interface Enqueued {
  id: number;
  created: boolean;
}

/** A function that gives the checked value or throws, or a schema of zod, valibot or any other Standard Schema. */
export type Validator<T> =
  | { "~standard": { validate(value: unknown): unknown; types?: { output: T } } }
  | ((value: unknown) => T | Promise<T>);

/** All but the first three mean what they do in `workrole.toml`, which overrides them. */
export interface WorkOptions<State> {
  name: string;
  /** Runs once in each process. The work gets what it gives, and works with the same `setup` and settings share that. */
  setup?: (settings: any) => State | Promise<State>;
  /** It does not run itself; the configuration makes works from it. */
  template?: boolean;
  priority?: number;
  concurrency?: number;
  globalConcurrency?: number;
  rate?: string;
  groupConcurrency?: number;
  groupRate?: string;
  ordered?: boolean;
  timeout?: Duration;
  attempts?: number;
  backoff?: Duration;
  poll?: Duration;
  compensate?: string;
  schedule?: string;
  timezone?: string;
  oncePerStore?: string;
}

/** What the context, the client and a transaction all do. */
export interface Producer {
  enqueue(queue: string, payload?: unknown, options?: JobOptions): Promise<Enqueued>;
  /** Once all its jobs have ended, the queue `then` gets their counts and `data`. */
  closeBatch(batch: string, then?: string, data?: unknown): Promise<void>;
  startWorkflow(name: string, key: string, input?: unknown): Promise<number>;
  signalWorkflow(name: string, key: string, signal: string, data?: unknown): Promise<void>;
}

/** A method that ends in `OnSuccess` takes effect in the same commit as the run's success, and so exactly once. */
export interface Context extends Producer {
  readonly work: string;
  readonly jobId: number | undefined;
  readonly attempt: number;
  readonly isLastAttempt: boolean;
  readonly group: string | undefined;
  readonly batch: string | undefined;
  readonly meta: Readonly<Record<string, string>>;
  /** Aborts at a timeout, a cancel or a stop. The run then has two seconds, or its process is replaced. */
  readonly signal: AbortSignal;
  /** Writes to the host's log, with the work and the job. */
  readonly log: Record<"debug" | "info" | "warn" | "error", (...words: unknown[]) => void>;
  /** From 0 to 1, for `jobs show` and the dashboard. */
  progress(fraction: number, message?: string): void;
  /** Gives a job's result, or throws its error. The run holds no slot meanwhile. The timeout is 60 seconds by default. */
  call<T = unknown>(queue: string, payload?: unknown, options?: JobOptions & { timeout?: Duration }): Promise<T>;
  /** A record that is absent has no value, and the version 0. */
  state<T = unknown>(key: string): Promise<{ value: T | undefined; version: number }>;
  /** `undefined` deletes the record. Another version than `ifVersion` is an error with the code `conflict`. */
  writeState(key: string, value: unknown, options?: { ifVersion?: number }): Promise<void>;
  /** If a version that this run has read has changed by then, the job runs again with no attempt used. */
  writeStateOnSuccess(key: string, value: unknown, options?: { ifVersion?: number }): void;
  enqueueOnSuccess(queue: string, payload?: unknown, options?: JobOptions): void;
  closeBatchOnSuccess(batch: string, then?: string, data?: unknown): void;
  startWorkflowOnSuccess(name: string, key: string, input?: unknown): void;
  signalWorkflowOnSuccess(name: string, key: string, signal: string, data?: unknown): void;
}

/** For `serve`, and for `run` in a test. */
export interface Work {
  readonly name: string;
}

/**
 * A queue work. What it gives is the job's result. An integer that a `number` cannot hold arrives as a `bigint`, and
 * a `bigint` is written as an integer. A payload that `validate` refuses fails the attempt.
 */
export function work<Payload, State = undefined>(
  options: WorkOptions<State> & { validate?: Validator<Payload> },
  run: (ctx: Context, payload: Payload, state: State) => unknown,
): Work;

/** A work that runs whenever `hasWork` gives true. */
export function polled<State = undefined>(
  options: WorkOptions<State> & { hasWork: (ctx: Context, state: NoInfer<State>) => boolean | Promise<boolean> },
  run: (ctx: Context, state: State) => unknown,
): Work;

/** A work that runs once as the host starts, before any other kind. */
export function oneTime<State = undefined>(
  options: WorkOptions<State>,
  run: (ctx: Context, state: State) => unknown,
): Work;

/** Wraps every run. It may fail one or change its error, and cannot make a success of one that has failed. */
export type Around = (ctx: Context, run: () => Promise<void>) => unknown;

/** Serves the works to the host that has started this process, and exits when that hangs up. */
export function serve(works: Work[], options?: { around?: Around }): void;

/** The job is dead at once. */
export class Permanent extends Error {}

/** The attempt fails, and the host drains and exits non-zero. */
export class Fatal extends Error {}

/** The work is at fault, as with an expired password. It is backed off, and the job uses no attempt. */
export class Unavailable extends Error {}

/** The job runs again after the delay, with no attempt used. */
export class Later extends Error {
  constructor(delay: Duration);
}

/** The host has refused a request, or a call has failed. One with the code `uncertain` may have had its effect. */
export class WorkroleError extends Error {
  readonly code: string;
}

export interface Client extends Producer {
  /** Gives the job's result, or throws its error. The timeout is 60 seconds by default. */
  call<T = unknown>(
    queue: string,
    payload?: unknown,
    options?: Pick<JobOptions, "priority" | "group" | "meta"> & { timeout?: Duration; attempts?: number },
  ): Promise<T>;
  job(id: number): Promise<Record<string, any>>;
  /** Any route under `/api/v1`, such as `schedules` or `limits`. An answer with no content gives `undefined`. */
  request(method: "GET" | "POST", route: string, body?: object): Promise<any>;
}

/** Of a host that runs with `--listen`. By default that is `http://127.0.0.1:8080`, with `WORKROLE_TOKEN`. */
export const Client: new (url?: string, token?: string) => Client;

/** Enqueues inside the transaction that is open on a client of node-postgres. It never commits. */
export function transaction(
  client: { query(text: string, values: any[]): Promise<{ rows: any[] }> },
  options?: { schema?: string },
): Producer;
