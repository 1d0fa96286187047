import type { ChunkWork, Client, Duration, Instance, JobOptions, Sent, ServeOptions, Target, Work } from "./api.js";

export interface Surroundings {
  settings?: object;
  /** Stands in for the work's own. */
  setup?: () => unknown;
  state?: Record<string, unknown>;
  /** Each answers the calls to its queue. */
  calls?: Record<string, (payload: any) => unknown>;
  attempt?: number;
  group?: string;
  batch?: string;
  meta?: Record<string, string>;
}

/** What a run has done, at once or with its success. Every value has been through JSON. */
export interface Outcome<Result = any> {
  result: Result;
  state: Record<string, any>;
  jobs: [queue: string, payload: any][];
  workflows: [name: string, key: string, input: any][];
  signals: [workflow: string, key: string, signal: string, data: any][];
  closedBatches: string[];
  /** Absent if the run has cancelled nothing. */
  cancels?: [queue: string, key: string][];
  progress: [fraction: number, message: string][];
  /** Absent if the run has emitted nothing. */
  emitted?: any[];
}

/** A plain `Work` does not say what it takes. */
type Given<Payload> = NoInfer<[Payload] extends [never] ? unknown : Payload>;

/** Runs one chunk. The result has each payload's own, or its error. */
export function run<Result, Payload = any>(
  work: ChunkWork<Payload, Result>,
  payloads: Given<Payload>[],
  surroundings?: Surroundings,
): Promise<Outcome<(Result | Error)[]>>;
/** Runs one work and nothing that it enqueues. Throws what the work throws, and what a host would refuse. */
export function run<Result, Payload = any>(
  work: Work<Payload, Result>,
  ...rest: Sent<Given<Payload>, [surroundings?: Surroundings]>
): Promise<Outcome<Result>>;

export interface TestOptions extends ServeOptions {
  /** The text of a `workrole.toml`. */
  config?: string;
  /** The URL of a new PostgreSQL database, for code that enqueues or saves a step in its own transaction. */
  store?: string;
  /** The `[plugin.NAME]` programs of `config` to start, for works in another language. */
  plugins?: readonly string[];
}

/** The real engine, with a store in memory and a clock that the test moves. Works run only inside its methods. */
export class TestHost implements AsyncDisposable {
  private constructor();
  /** Takes works, and modules that export them. Of two with one name the later counts, so a double goes last. */
  static create(works?: object, options?: TestOptions): Promise<TestHost>;
  /** For all the rest: batches, schedules, limits, cancelling and retrying. */
  readonly client: Client;
  /** Adds a job, and gives its id. Nothing runs yet. */
  enqueue<Payload = any>(queue: Target<Payload>, ...rest: Sent<Payload, [options?: JobOptions]>): Promise<number>;
  /** Adds a job, runs until idle, and gives its result. */
  call: Client["call"];
  /** Runs all that is due, and all that this makes due. */
  runUntilIdle(): Promise<void>;
  /** Lets time pass, and runs until idle at each retry, timer and tick on the way. */
  advance(duration: Duration): Promise<void>;
  /** Throws, with the job's state and why, unless it is done. */
  result<Result = any>(id: number): Promise<Result>;
  /** The values that a job or an instance has emitted so far, in all its attempts. */
  emitted<Value = any>(id: number): Promise<Value[]>;
  /** The payload of every job that the queue has had, oldest first. The queue needs no work. */
  enqueued<Payload = any>(queue: Target<Payload>): Promise<Payload[]>;
  /** Starts an instance, runs until idle, and gives it as it then stands. */
  start<Result = any, Input = any>(workflow: Target<Input, Result>, key: string, ...input: Sent<Input, []>): Promise<Instance<Result>>;
  /** Signals an instance, runs until idle, and gives it as it then stands. */
  signal<Result = any>(workflow: Target<never, Result>, key: string, signal: string, data?: unknown): Promise<Instance<Result>>;
  /** An instance, with its state, result and history. */
  workflow<Result = any>(workflow: Target<never, Result>, key: string): Promise<Instance<Result>>;
  /** The value of a record. */
  state<T = any>(key: string): Promise<T | undefined>;
  /** Sets a record, for the works to find. */
  writeState(key: string, value: unknown): Promise<void>;
  /** Ends the host, and forgets its store. */
  close(): Promise<void>;
  [Symbol.asyncDispose](): Promise<void>;
}
