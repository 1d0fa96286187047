/// <reference lib="esnext.disposable" />

import type { Workflow } from "./flow-api.js";

export type { Renamed, Undo, WaitOptions, Workflow } from "./flow-api.js";

/** Milliseconds, or text like "500ms", "90s" or "2h 30m". */
export type Duration = number | string;

export interface JobOptions {
  /** Orders the job within its queue; higher runs first. */
  priority?: number;
  /** It runs no sooner than this from now. */
  delay?: Duration;
  /** It runs no sooner than this time. */
  at?: Date;
  /** Only one unfinished job of a queue has it. */
  key?: string;
  /** Whose job it is. A queue's groups take turns. */
  group?: string;
  /** The batch that counts it. */
  batch?: string;
  /** No attempt starts later than this after the enqueue. */
  expires?: Duration;
  /** What becomes of a waiting job that has the key; `keep` by default. */
  onDuplicate?: "keep" | "replace";
  /** The key stays taken this long after the job is done. */
  keepKey?: Duration;
  /** Strings beside the payload, which follow-ups inherit. */
  meta?: Record<string, string>;
}

declare const types: unique symbol;

/** A queue or a workflow, with the types of what it takes and gives. For code that should not import the work itself. */
export class Queue<Payload = unknown, Result = unknown> {
  constructor(name: string);
  readonly name: string;
  /** Only for the type checker. */
  readonly [types]: (payload: Payload) => Result;
}

/** What `work` and `workflow` give. It stands wherever its name does, and then the payload and the result are checked. */
export interface Work<Payload = never, Result = any> extends Queue<Payload, Result> {}

declare const chunks: unique symbol;

/** A work with `chunk`. Whoever sends it a job gives one payload, and gets one result. */
export interface ChunkWork<Payload = never, Result = any> extends Work<Payload, Result> {
  /** Only for the type checker. */
  readonly [chunks]: true;
}

export type Target<Payload = any, Result = unknown> = string | Queue<Payload, Result>;

/** A payload may be left out only if the work takes that. */
type IfOptional<Payload, Then, Else> = undefined extends Payload ? Then : null extends Payload ? Then : Else;

/** The arguments from a payload on. */
export type Sent<Payload, Rest extends unknown[]> = IfOptional<
  Payload,
  [payload?: NoInfer<Payload>, ...Rest],
  [payload: NoInfer<Payload>, ...Rest]
>;

/** A job that is enqueued later: a compensation, a reminder, or one of a batch. */
export type Job<Payload = any> = JobOptions & { queue: Target<Payload>; payload?: NoInfer<Payload> } & NoInfer<
  IfOptional<Payload, unknown, { payload: unknown }>
>;

type Json = string | number | boolean | null | readonly Json[] | { readonly [key: string]: Json | undefined };

/** What JSON makes of a value, apart from the types that are `Kept`. What it refuses, such as a `Map`, is `never`. */
type Written<T, Kept> = unknown extends T
  ? T
  : T extends Json | Kept
    ? T
    : T extends undefined
      ? null
      : T extends bigint
        ? number | bigint
        : T extends { toJSON(...given: any[]): infer Form }
          ? Written<Form, Kept>
          : T extends Function | ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
            ? never
            : T extends readonly unknown[]
              ? { [Index in keyof T]: Written<T[Index], Kept> }
              : T extends object
                ? { [Key in keyof T]: Written<Exclude<T[Key], undefined>, Kept> | Extract<T[Key], undefined> }
                : T;

/** A result as its caller gets it: a `Date` is a string by then. */
export type Received<T> = Written<T, never>;

/** A step's result, in its first run as in a replay. It keeps a `Date` and a `bigint`, and `undefined` becomes `null`. */
export type Saved<T> = Written<T, Date | bigint>;

/** The payload of a work's `compensate` queue. */
export interface DeadJob<Payload = unknown> {
  id: number;
  queue: string;
  payload: Payload;
  error: string;
}

/** The payload of a batch's last job. */
export interface EndedBatch<Data = unknown> {
  batch: string;
  done: number;
  dead: number;
  /** Those that expired too. */
  cancelled: number;
  data: Data;
}

/** The payload of the queue that `flow.notify` has named. */
export interface Notice {
  to: string;
  subject: string;
  body: string;
  workflow: string;
  key: string;
  event: string;
  step: string | null;
}

/** The new job; or, if it was not `created`, the one that has its key. */
export interface Enqueued {
  id: number;
  created: boolean;
}

/** A function that gives the checked value or throws, or a schema of zod, valibot or any other Standard Schema. */
export type Validator<T, Input = unknown> =
  | { "~standard": { validate(value: unknown): unknown; types?: { input?: Input; output: T } } }
  | ((value: unknown) => T | Promise<T>);

/** All but the first three mean what they do in `workrole.toml`, which overrides them. */
export interface WorkOptions<State> {
  name: string;
  /** Runs once in each process. The work gets what it gives, and works with the same `setup` and settings share that. */
  setup?: (settings: any) => State | Promise<State>;
  /** It does not run itself; the configuration makes works from it. */
  template?: boolean;
  /** Of the works that are ready, the highest runs first. */
  priority?: number;
  /** The most runs at once on one host. */
  concurrency?: number;
  /** The most runs at once on all hosts. */
  globalConcurrency?: number;
  /** The most starts in a period on all hosts, like "100/min". */
  rate?: string;
  /** The most runs of one group at once. */
  groupConcurrency?: number;
  /** The most starts of one group in a period. */
  groupRate?: string;
  /** A group's jobs run one at a time, as they were enqueued. */
  ordered?: boolean;
  /** How long one run may take. */
  timeout?: Duration;
  /** How often a job may fail before it is dead. */
  attempts?: number;
  /** The delay after the first failure, which then doubles. */
  backoff?: Duration;
  /** How long a no from `hasWork` is remembered. */
  poll?: Duration;
  /** A queue that gets a `DeadJob` for each job that is dead or has expired. */
  compensate?: string;
  /** A cron expression like "30 2 * * *", or an interval like "10m". */
  schedule?: string;
  /** The IANA zone of the cron expression. */
  timezone?: string;
  /** A version, for which a one-time work runs once in a store. */
  oncePerStore?: string;
}

/** What the context, the client and a transaction all do. */
export interface Producer {
  /** Adds a job. With a `key` that an unfinished job has, it gives that one instead. */
  enqueue<Payload = any>(queue: Target<Payload>, ...rest: Sent<Payload, [options?: JobOptions]>): Promise<Enqueued>;
  /** Once all its jobs have ended, the queue `then` gets their counts and `data`. */
  closeBatch<Data = any>(batch: string, then?: Target<EndedBatch<Data>>, data?: NoInfer<Data>): Promise<void>;
  /** Gives the instance's id. Starting a key again changes nothing. */
  startWorkflow<Input = any>(workflow: Target<Input>, key: string, ...input: Sent<Input, []>): Promise<number>;
  /** The instance keeps it until a wait of that name takes it. */
  signalWorkflow(workflow: Target<never>, key: string, signal: string, data?: unknown): Promise<void>;
}

export interface StepAbout {
  /** Aborts when the run is cancelled, or the step's branch has lost its race. */
  readonly signal: AbortSignal;
}

export interface StepOptions<Value> {
  /** The name that it had before, under which its result may be saved. */
  was?: string;
  /** Reads the result, in the first run as in a replay. */
  validate?: Validator<Value, any>;
  /** The step is saved in this open transaction on the store's database, and so takes effect exactly once. */
  transaction?: Connection;
}

/** A method that ends in `OnSuccess` takes effect in the same commit as the run's success, and so exactly once. */
export interface Context extends Producer {
  readonly work: string;
  readonly jobId: number | undefined;
  /** From 1. */
  readonly attempt: number;
  /** Whether the job is dead if this run fails. */
  readonly isLastAttempt: boolean;
  /** The job's group. Follow-ups do not inherit it. */
  readonly group: string | undefined;
  /** The batch that counts the job. */
  readonly batch: string | undefined;
  /** The strings that were enqueued beside the payload. */
  readonly meta: Readonly<Record<string, string>>;
  /** In a work with `chunk`, a context for each payload's job, in the same order. Otherwise there are none. */
  readonly jobs: readonly Context[];
  /** Aborts at a timeout, a cancel or a stop. The run then has two seconds, or its process is replaced. */
  readonly signal: AbortSignal;
  /** Writes to the host's log, with the work and the job. */
  readonly log: Record<"debug" | "info" | "warn" | "error", (...words: unknown[]) => void>;
  /** From 0 to 1, for `jobs show` and the dashboard. */
  progress(fraction: number, message?: string): void;
  /** Appends a value to the job's stream, for its followers. It seldom waits for the store. */
  emit(value: unknown): Promise<void>;
  /** Gives a job's result, or throws its error. The run holds no slot meanwhile. The timeout is 60 seconds by default. */
  call<Result = unknown, Payload = any>(
    queue: Target<Payload, Result>,
    ...rest: Sent<Payload, [options?: JobOptions & { timeout?: Duration }]>
  ): Promise<Result>;
  /** Cancels the unfinished job that has this key, and tells whether there was one. */
  cancel(queue: Target<never>, key: string): Promise<boolean>;
  /** Runs the code and saves its result, so that a retry of the job goes on after it. */
  step<Result, Value = Saved<Awaited<Result>>>(
    name: string,
    code: (about: StepAbout) => Result | PromiseLike<Result>,
    options?: StepOptions<Value>,
  ): Promise<NoInfer<Value>>;
  /** A record that is absent has no value, and the version 0. */
  state<T = unknown>(key: string): Promise<{ value: T | undefined; version: number }>;
  /** `undefined` deletes the record. Another version than `ifVersion` is an error with the code `conflict`. */
  writeState(key: string, value: unknown, options?: { ifVersion?: number }): Promise<void>;
  /** If a version that this run has read has changed by then, the job runs again with no attempt used. */
  writeStateOnSuccess(key: string, value: unknown, options?: { ifVersion?: number }): void;
  /** Adds a job in the commit that records this run's success. */
  enqueueOnSuccess<Payload = any>(queue: Target<Payload>, ...rest: Sent<Payload, [options?: JobOptions]>): void;
  /** It comes before the jobs of `enqueueOnSuccess`, so one of those can take the key. */
  cancelOnSuccess(queue: Target<never>, key: string): void;
  /** Closes a batch in the commit that records this run's success. */
  closeBatchOnSuccess<Data = any>(batch: string, then?: Target<EndedBatch<Data>>, data?: NoInfer<Data>): void;
  /** Starts an instance in the commit that records this run's success. */
  startWorkflowOnSuccess<Input = any>(workflow: Target<Input>, key: string, ...input: Sent<Input, []>): void;
  /** Sends a signal in the commit that records this run's success. */
  signalWorkflowOnSuccess(workflow: Target<never>, key: string, signal: string, data?: unknown): void;
}

/**
 * A queue work that takes up to `chunk` payloads, once they are ready or the oldest has waited `chunkWait`. It gives a
 * result, an `Error` or a promise of either for each, in order. A promise that rejects fails its job alone, and so does a
 * payload that `validate` refuses.
 */
export function work<Payload, State = undefined, Outcome = unknown, Given = Payload>(
  options: WorkOptions<State> & { chunk: number; chunkWait?: Duration; validate?: Validator<Payload, Given> },
  run: (ctx: Context, payloads: Payload[], state: State) => readonly Outcome[] | PromiseLike<readonly Outcome[]>,
): ChunkWork<Given, Received<Exclude<Awaited<Outcome>, Error>>>;

/**
 * A queue work. What it gives is the job's result. An integer that a `number` cannot hold arrives as a `bigint`, and
 * a `bigint` is written as an integer. A payload that `validate` refuses fails the attempt.
 */
export function work<Payload, State = undefined, Result = unknown, Given = Payload>(
  options: WorkOptions<State> & { validate?: Validator<Payload, Given> },
  run: (ctx: Context, payload: Payload, state: State) => Result,
): Work<Given, Received<Awaited<Result>>>;

/**
 * A durable function. It runs again from the top whenever it wakes, and each finished step gives what it saved. So the
 * clock, chance and the network belong inside a step.
 */
export function workflow<Input, State = undefined, Result = unknown, Given = Input>(
  options: WorkOptions<State> & { validate?: Validator<Input, Given> },
  run: (flow: Workflow<NoInfer<Input>>, input: Input, state: State) => Result,
): Work<Given, Received<Awaited<Result>>>;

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

export interface Failure {
  work: string;
  jobId: number | undefined;
  attempt: number;
  /** `crash`: its process died or was killed. `setup` and `unavailable` use no attempt. */
  kind: "error" | "timeout" | "crash" | "setup" | "unavailable";
  /** As the host keeps it. */
  message: string;
  /** What the work has thrown; or, if it has thrown nothing in this process, a `WorkroleError` whose code is the kind. */
  error: unknown;
  /** False if the job is dead now. */
  retries: boolean;
  group: string | undefined;
  batch: string | undefined;
  meta: Record<string, string>;
}

/** Hears of every failure once, also of those that no code in the run could see. */
export type OnFailure = (failure: Failure) => unknown;

export interface ServeOptions {
  /** Of several, the first is the outermost. */
  around?: Around | readonly Around[];
  onFailure?: OnFailure | readonly OnFailure[];
}

/**
 * Serves the works to the host that has started this process, and exits when that hangs up. It does nothing in a file
 * that an application or a test has imported.
 */
export function serve(works: readonly Work[], options?: ServeOptions): void;

/** The job is dead at once. */
export class Permanent extends Error {}

/** A workflow's step, call, batch or child has failed for good. */
export class StepFailed extends Permanent {
  readonly step: string;
}

/** The attempt fails, and the host drains and exits non-zero. */
export class Fatal extends Error {}

/** The work is at fault, as with an expired password. It is backed off, and the job uses no attempt. */
export class Unavailable extends Error {}

/** The job runs again after the delay, with no attempt used. */
export class Later extends Error {
  /** With `hold`, no host starts the work, or a job of this one's group, for that long. That is for an API that answers 429. */
  constructor(delay: Duration, options?: { hold?: "work" | "group" });
}

/** The host has refused a request, or a call has failed. One with the code `uncertain` may have had its effect. */
export class WorkroleError extends Error {
  readonly code: string;
}

export interface CallOptions extends Pick<JobOptions, "priority" | "group" | "meta"> {
  /** 60 seconds by default. */
  timeout?: Duration;
  attempts?: number;
}

/** As `workrole workflow show --json` prints it. */
export interface Instance<Result = any> {
  id: number;
  name: string;
  key: string;
  state: "running" | "waiting" | "parked" | "compensating" | "done" | "failed" | "timed-out" | "cancelled";
  result?: Result | null;
  error?: string | null;
  /** The steps that are open. */
  at: { step: string; [more: string]: any }[];
  history: { at: string; event: string; step?: string | null; data?: any; error?: string | null; job?: number | null }[];
  [more: string]: any;
}

/** As `workrole jobs follow` prints it. */
export interface Event<Data = any> {
  /** Rises from one event to the next. */
  n: number;
  /** All but the first three are last states. */
  event: "emitted" | "progress" | "retrying" | "done" | "dead" | "cancelled" | "failed" | "timed-out" | "ended";
  data: Data;
}

export interface FollowOptions {
  /** The `n` of the last event that an earlier follower has had. */
  after?: number;
  /** Ends the wait for the next event, by throwing its reason. */
  signal?: AbortSignal;
}

export interface Client extends Producer, AsyncDisposable {
  /** Gives the job's result, or throws its error. */
  call<Result = unknown, Payload = any>(queue: Target<Payload, Result>, ...rest: Sent<Payload, [options?: CallOptions]>): Promise<Result>;
  /** Cancels the unfinished job that has this key, and tells whether there was one. */
  cancel(queue: Target<never>, key: string): Promise<boolean>;
  /** Cancels an unfinished job. One that is running is asked to stop. */
  cancelJob(id: number): Promise<void>;
  /** With `fresh`, its saved steps are dropped first. */
  retryJob(id: number, options?: { fresh?: boolean }): Promise<void>;
  /** Up to 1,000, which are stored all or none. Gives their ids. */
  enqueueMany<Payload = any>(jobs: Iterable<Job<Payload>>): Promise<number[]>;
  /** As `workrole jobs show --json` prints it. */
  job(id: number): Promise<Record<string, any>>;
  /** The job's events: those that it has had, and then each as it happens, until it ends. It resumes after a cut. */
  follow(id: number, options?: FollowOptions): AsyncGenerator<Event, void>;
  followWorkflow(workflow: Target<never>, key: string, options?: FollowOptions): AsyncGenerator<Event, void>;
  /** Its counts, whenever they change. */
  followBatch(batch: string, options?: FollowOptions): AsyncGenerator<Event, void>;
  /** An instance, with its state, result and history. */
  workflow<Result = any>(workflow: Target<never, Result>, key: string): Promise<Instance<Result>>;
  /** Cancels an instance, and runs its compensations. */
  cancelWorkflow(workflow: Target<never>, key: string): Promise<void>;
  /** Takes a failed or timed-out instance on from the step that ended it. */
  retryWorkflow(workflow: Target<never>, key: string): Promise<void>;
  /** Starts an instance under the key `as`, with the history before the step `from`, and gives its id. */
  forkWorkflow(workflow: Target<never>, key: string, options: { from: string; as: string }): Promise<number>;
  /** Any route under `/api/v1`, such as `schedules` or `limits`. An answer with no content gives `undefined`. */
  request(method: "GET" | "POST", route: string, body?: object): Promise<any>;
  /** Ends the child process, once what is in flight has ended. A program can exit without this. */
  close(): Promise<void>;
}

export interface ClientOptions {
  /** For an `http` address; `WORKROLE_TOKEN` by default. */
  token?: string;
  schema?: string;
  /** The path of a `workrole.toml`. */
  config?: string;
}

/**
 * Of a SQLite file, a `postgres://` URL, or the `http` address of a host. By default it is of the configuration's store.
 * Only an address needs a running host.
 */
export const Client: new (store?: string | URL, tokenOrOptions?: string | ClientOptions) => Client;

/** An open transaction of node-postgres, postgres.js, Drizzle, Kysely or Prisma, in that order. */
export type Connection =
  | { query(text: string, values: any[]): PromiseLike<{ rows: any[] }> }
  | { unsafe(text: string, values: any[]): unknown }
  | { rollback(): never; _: object }
  | { executeQuery(query: any): unknown; isTransaction: true }
  | { $queryRawUnsafe(text: string, ...values: any[]): unknown };

/**
 * Enqueues inside the application's transaction, on the store's database. It never commits.
 * `config` is the file with the `encryption_keys`, if the command line would not find that.
 */
export function transaction(connection: Connection, options?: { schema?: string; config?: string }): Producer;
