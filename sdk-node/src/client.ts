/** The client's methods. They check what they are given, and hand it on. */

import { GRACE } from "./answers.js";
import { Call, type CallOptions, MAX_WAIT, type Params } from "./calls.js";
import { type ClientOptions, Endpoint, type User } from "./endpoint.js";
import {
  download,
  type Destination,
  type Source,
  type StoredFile,
  upload,
  type UploadOptions,
} from "./files.js";
import { lookUp, query, segment, taskPath, waitFor } from "./lookups.js";
import { checkOptions, checkSeconds } from "./options.js";
import { asTask, asTrace, type Reply, type Task, type Trace } from "./replies.js";
import { Stream } from "./streams.js";
import { fetchTools, type ToolDefinitions, type ToolFormat } from "./tools.js";
import { runTurn, type TurnOptions } from "./turns.js";

interface Abortable {
  signal?: AbortSignal | undefined;
}

type Filters = {
  tag?: string | undefined;
  /** Adds the tool with which a model reads the rest of a result that was cut. */
  readResult?: boolean | undefined;
  /** Those of the calls to come, for the versions that they will get. */
  sessionId?: string | null | undefined;
  userId?: string | null | undefined;
} & Abortable;
type Search = { limit?: number | undefined } & Filters;
type Words = {
  /** Each is known as a whole, such as an address that the user picked. */
  values?: readonly (string | number)[] | undefined;
} & Abortable;

function asSession(value: any): { session_id: string; full?: boolean } | undefined {
  return typeof value?.session_id === "string" ? value : undefined;
}

/** Calls a gateway as one app. Make one and keep it: it reuses connections. */
export class Client {
  readonly #endpoint: Endpoint;

  constructor(options: ClientOptions) {
    this.#endpoint = options instanceof Endpoint ? options : new Endpoint(options);
  }

  /**
   * A client whose calls, tasks, traces and files are this person's. It shares this one's connections.
   *
   * `token` is their access token, or a function that gives a fresh one. An app that vouches for its users
   * gives `userId` instead.
   */
  forUser(user: User): Client {
    checkOptions(user, ["token", "userId"]);
    if (!(user.token || user.userId) || (user.token != null && user.userId != null)) {
      throw new TypeError(
        "Give the user's token, or their userId if the app vouches for users, but not both.",
      );
    }
    return new Client(new Endpoint(this.#endpoint, { ...user }, this.sessionId) as never);
  }

  /** A client for one new conversation, which begins with these words of the user's. See `trust`. */
  async startSession(text = "", options: Words = {}): Promise<Client> {
    checkOptions(options, ["values", "signal"]);
    const { signal } = options;
    const request = { method: "POST", target: "/v1/sessions", patience: GRACE, signal } as const;
    const within = this.forSession((await lookUp(this.#endpoint, request, asSession)).session_id);
    if (text || options.values) await within.trust(text, options);
    return within;
  }

  /** A client whose calls are in a session that was started earlier. It shares this one's connections. */
  forSession(sessionId: string): Client {
    segment(sessionId, "sessionId");
    return new Client(new Endpoint(this.#endpoint, this.#endpoint.user, sessionId) as never);
  }

  get sessionId(): string | undefined {
    return this.#endpoint.sessionId;
  }

  /**
   * Tell the session what the user has said, so that a policy knows the values in it.
   *
   * Never give it what a model or a tool wrote.
   */
  async trust(text = "", options: Words = {}): Promise<void> {
    checkOptions(options, ["values", "signal"]);
    if (!this.sessionId) {
      throw new TypeError("This client has no session. Use the one that startSession returns.");
    }
    const target = `/v1/sessions/${segment(this.sessionId, "sessionId")}/trusted`;
    const body = Buffer.from(JSON.stringify({ text, values: options.values }));
    const request = { method: "POST", target, body, patience: GRACE, signal: options.signal } as const;
    if ((await lookUp(this.#endpoint, request, asSession)).full) {
      process.emitWarning(
        "The session knows as many values as it can. Start a new one.",
        "AgentReachWarning",
      );
    }
  }

  /**
   * Call an action. Every outcome is a reply; `GatewayUnreachable` means that nothing was run.
   *
   * Give an `accepted` to `wait`. Repeat a `system_error` or a retryable `unknown` under
   * `reply.error.details.idempotency_key`.
   */
  async invoke<Data = any>(action: string, params?: Params, options: CallOptions = {}): Promise<Reply<Data>> {
    return (await new Call(action, params, "sync", options).send(this.#endpoint)) as Reply;
  }

  /** Have a call stored and run in the background. The reply is `accepted`, unless it is refused. */
  async submit<Data = any>(action: string, params?: Params, options: CallOptions = {}): Promise<Reply<Data>> {
    return (await new Call(action, params, "async", options).send(this.#endpoint)) as Reply;
  }

  /** Iterate over the result for the chunks that the action emits, then read its `reply`. */
  stream<Chunk = any, Data = any>(
    action: string,
    params?: Params,
    options: CallOptions = {},
  ): Stream<Chunk, Data> {
    return new Stream(new Call(action, params, "stream", options), this.#endpoint);
  }

  /** The task's reply once it has ended or is `unknown`, or `accepted` after `timeout` seconds. */
  async wait<Data = any>(
    taskIdOrReply: string | Reply<Data>,
    options: { timeout?: number | undefined } & Abortable = {},
  ): Promise<Reply<Data>> {
    checkOptions(options, ["timeout", "signal"]);
    checkSeconds("timeout", options.timeout);
    return waitFor(this.#endpoint, taskIdOrReply, options.timeout ?? Infinity, options.signal);
  }

  /** Ask for a task to stop. Only its `state` says whether it did. */
  async cancel(taskId: string, options: Abortable = {}): Promise<Task> {
    checkOptions(options, ["signal"]);
    const target = `${taskPath(taskId)}/cancel`;
    return lookUp(this.#endpoint, { method: "POST", target, patience: GRACE, ...options }, asTask);
  }

  /** For an app that vouches for its users: `userId` is who brought the code, by its own sign-in. */
  async confirmConnection(
    connectionId: string,
    options: { userId: string; code: string } & Abortable,
  ): Promise<{ credential: string; user_id: string }> {
    checkOptions(options, ["userId", "code", "signal"]);
    const target = `/v1/connections/${segment(connectionId, "connectionId")}/confirm`;
    const body = Buffer.from(JSON.stringify({ user_id: options.userId, code: options.code }));
    const request = { method: "POST", target, body, patience: GRACE, signal: options.signal } as const;
    return lookUp(this.#endpoint, request, (value: any) =>
      typeof value?.credential === "string" ? value : undefined,
    );
  }

  /** A task as it is now, or after up to `wait` seconds for it to end. */
  async getTask<Data = any>(
    taskId: string,
    options: { wait?: number | undefined } & Abortable = {},
  ): Promise<Task<Data>> {
    checkOptions(options, ["wait", "signal"]);
    const { wait, signal } = options;
    checkSeconds("wait", wait);
    const target = taskPath(taskId) + query({ wait });
    const patience = Math.min(Math.max(wait ?? 0, 0), MAX_WAIT) + GRACE;
    return lookUp(this.#endpoint, { method: "GET", target, patience, signal }, asTask);
  }

  /** This app's calls under that id, with their attempts. */
  async getTrace(traceId: string, options: Abortable = {}): Promise<Trace> {
    checkOptions(options, ["signal"]);
    const target = `/v1/traces/${segment(traceId, "traceId")}`;
    return lookUp(this.#endpoint, { method: "GET", target, patience: GRACE, ...options }, asTrace);
  }

  /** Store bytes, a path, a `Blob` or a stream for a day. Pass the result's `file` in a call's params. */
  async upload(source: Source, options: UploadOptions = {}): Promise<StoredFile> {
    checkOptions(options, ["name", "contentType", "signal"]);
    return upload(this.#endpoint, source, options);
  }

  /**
   * A file's bytes, or stream them `to` a writable stream or a path. A path gets all of them or is untouched.
   *
   * `file` is a reference, or a reply's `data` that has one.
   */
  download(file: string | { file: string }, options?: { to?: undefined } & Abortable): Promise<Buffer>;
  download(file: string | { file: string }, options: { to: Destination } & Abortable): Promise<void>;
  async download(
    file: string | { file: string },
    options: { to?: Destination | undefined } & Abortable = {},
  ): Promise<Buffer | void> {
    checkOptions(options, ["to", "signal"]);
    return download(this.#endpoint, file, options.to, options.signal);
  }

  /** The tools that this app may call now, as a provider's `tools` argument, or an OpenAPI document. */
  generateToolDefinitions(options?: { format?: "openai" } & Filters): Promise<ToolDefinitions["openai"][]>;
  generateToolDefinitions(options: { format: "openapi" } & Filters): Promise<Record<string, any>>;
  generateToolDefinitions<Format extends ToolFormat>(
    options: { format: Format } & Filters,
  ): Promise<ToolDefinitions[Format][]>;
  async generateToolDefinitions(options: { format?: string } & Filters = {}): Promise<unknown> {
    checkOptions(options, ["format", "tag", "readResult", "sessionId", "userId", "signal"]);
    return fetchTools(this.#endpoint, "/v1/tools", options);
  }

  /** The tools that best fit a request in plain words, best first. `limit` is 5 by default. */
  searchTools(text: string, options?: { format?: "openai" } & Search): Promise<ToolDefinitions["openai"][]>;
  searchTools<Format extends ToolFormat>(
    text: string,
    options: { format: Format } & Search,
  ): Promise<ToolDefinitions[Format][]>;
  async searchTools(text: string, options: { format?: string } & Search = {}): Promise<unknown> {
    checkOptions(options, ["format", "limit", "tag", "readResult", "sessionId", "userId", "signal"]);
    if (options.format === "openapi") {
      throw new TypeError("`openapi` is a document, not a list. Get it from generateToolDefinitions.");
    }
    return fetchTools(this.#endpoint, "/v1/tools/search", { q: text, ...options });
  }

  /**
   * Run the tool calls in a model's answer, and return the messages that carry their results.
   *
   * `answer` is a response, message or list of calls from OpenAI, Anthropic or Gemini. The list is empty if it
   * has no calls. Whatever goes wrong with a call is told to the model in that call's result.
   */
  runToolCalls(answer: object | null | undefined, options: TurnOptions = {}): Promise<any[]> {
    return runTurn(this.#endpoint, answer, options);
  }

  /** Close the connections now, in use or not. Idle ones never keep a process alive, so this is optional. */
  close(): void {
    this.#endpoint.close();
  }
}
