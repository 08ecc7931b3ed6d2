/** One call as the client keeps it across its tries: its body, its key, and what is known of its fate. */

import { randomBytes } from "node:crypto";

import { type Answer, describe, GRACE, mayHaveArrived, pause, replyIn, worthRepeating } from "./answers.js";
import { type Endpoint, tokenFrom, type UserToken, whole } from "./endpoint.js";
import { encodeRequest, isObject } from "./json.js";
import { checkOptions, checkSeconds } from "./options.js";
import { localReply, type Reply } from "./replies.js";
import { Broken, type Opened } from "./transport.js";

export const MAX_WAIT = 3600;
const DEFAULT_WAIT = 5;
const MAX_BODY_BYTES = 1024 * 1024;
const EVENT_STREAM = "text/event-stream";

/** An object, or the JSON string that a model wrote. */
export type Params = object | string | null;

/** Durations are in seconds. Null is the same as leaving an option out. */
export interface CallOptions {
  /** Names this write. The client makes one for each call if you do not. */
  idempotencyKey?: string | null | undefined;
  sessionId?: string | null | undefined;
  userId?: string | null | undefined;
  /** Proves the user of this call alone. `forUser` does so for its task and files too. */
  userToken?: UserToken | null | undefined;
  agentId?: string | null | undefined;
  /** Seconds. It can only shorten the action's timeout. */
  timeout?: number | null | undefined;
  /** Seconds, 5 by default. A call still running then answers `accepted`, and goes on. */
  wait?: number | null | undefined;
  /** Higher runs first among queued tasks. */
  priority?: number | null | undefined;
  /** Where the gateway posts the task when it ends. */
  callbackUrl?: string | null | undefined;
  /** Return only these names or dotted paths. */
  fields?: readonly string[] | null | undefined;
  /** Why the model chose this tool. It is only traced. */
  reason?: string | null | undefined;
  /** Send this write even though an identical one is unfinished or unknown. */
  allowDuplicate?: boolean | null | undefined;
  /** A model chose this call, so an identical write just after a success is refused. */
  fromModel?: boolean | null | undefined;
  /** Stops listening. A call that may have been sent is then `unknown`; one that was not throws. */
  signal?: AbortSignal | undefined;
}

const METADATA = {
  idempotencyKey: "idempotency_key",
  sessionId: "session_id",
  userId: "user_id",
  agentId: "agent_id",
  timeout: "timeout",
  wait: "wait",
  priority: "priority",
  callbackUrl: "callback_url",
  fields: "fields",
  reason: "reason",
  allowDuplicate: "allow_duplicate",
  fromModel: "from_model",
} satisfies Record<Exclude<keyof CallOptions, "userToken" | "signal">, string>;

const CALL_OPTIONS = [...Object.keys(METADATA), "userToken", "signal"];

export class Call {
  readonly #key: string;
  #body: Buffer;
  readonly #who: Pick<CallOptions, "userId" | "userToken" | "sessionId">;
  #proven = false;
  readonly #streamed: boolean;
  readonly #patience: number;
  readonly #signal: AbortSignal | undefined;
  // Chosen here, so that all tries share a trace, and a call that got no answer can be looked up.
  readonly #traceId = newId();
  #inDoubt = false;

  constructor(
    action: string,
    params: Params | undefined,
    mode: "sync" | "async" | "stream",
    given: CallOptions,
  ) {
    checkOptions(given, CALL_OPTIONS);
    checkSeconds("wait", given.wait);
    checkSeconds("timeout", given.timeout);
    this.#key = given.idempotencyKey || newId();
    const metadata = Object.fromEntries(
      Object.entries(METADATA).map(([option, name]) => [
        name,
        given[option as keyof CallOptions] ?? undefined,
      ]),
    );
    metadata.idempotency_key = this.#key;
    this.#body = encodeRequest({ action, params: params ?? {}, mode, metadata });
    this.#who = { userId: given.userId, userToken: given.userToken, sessionId: given.sessionId };
    this.#streamed = mode === "stream";
    // A stream shows life every few seconds, and an async call is answered as soon as it is stored.
    const held =
      mode === "sync" ? Math.min(given.wait ?? DEFAULT_WAIT, given.timeout || Infinity, MAX_WAIT) : 0;
    this.#patience = Math.max(held, 0) + GRACE;
    this.#signal = given.signal;
  }

  /** Names the user and the session in the body, which the signature covers. All tries have the same. */
  async prove({ user, sessionId }: Endpoint): Promise<void> {
    if (this.#proven) return;
    const source = this.#who.userToken ?? user?.token;
    const more = JSON.stringify({
      user_token: source == null ? undefined : await tokenFrom(source),
      user_id: this.#who.userId == null ? user?.userId : undefined,
      session_id: this.#who.sessionId == null ? sessionId : undefined,
    });
    // The body ends with its metadata.
    if (more !== "{}")
      this.#body = Buffer.concat([this.#body.subarray(0, -2), Buffer.from(`,${more.slice(1)}}`)]);
    this.#proven = true;
  }

  /** The call's reply, or in `stream` mode the response whose events are still to be read. */
  async send(endpoint: Endpoint): Promise<Reply | Opened> {
    await this.prove(endpoint);
    if (this.#body.length > MAX_BODY_BYTES) {
      // The gateway may hang up part way through such a body, which would look like a lost reply.
      return localReply(
        "rejected",
        "too_large",
        "The request is over 1 MiB. Send less, and upload files to /v1/files.",
      );
    }
    this.#signal?.throwIfAborted();
    for (let tried = 1; ; tried++) {
      const opened = await this.#open(endpoint);
      if (this.#streamed && isEventStream(opened)) return opened;
      const answer = await whole(opened);
      const reply = replyIn(answer);
      if (reply && this.#isSettledBy(reply)) return this.conclude(reply);
      this.#inDoubt ||= mayHaveArrived(answer);
      const again = tried < endpoint.tries && (reply ? reply.error?.retryable : worthRepeating(answer));
      if (again) await pause(tried, this.#signal);
      if (!again || this.#signal?.aborted) return this.#giveUp(endpoint, answer, reply);
    }
  }

  /** What the caller is told of the gateway's reply. A call that may be repeated says under which key. */
  conclude(reply: Reply): Reply {
    if (!this.#isSettledBy(reply)) return this.unanswered(`${reply.error?.code}: ${reply.error?.message}`);
    if (reply.status === "system_error" || reply.status === "unknown") {
      const { details } = reply.error;
      const kept = details == null || isObject(details) ? details : { upstream: details };
      reply.error.details = { ...kept, idempotency_key: this.#key };
    }
    return reply;
  }

  unanswered(lastTry: string): Reply {
    const reply = localReply(
      "unknown",
      "no_answer",
      "The gateway may have received this call, but its answer never came, so it may have taken " +
        "effect. Repeat it only under the same idempotency key.",
    );
    const details = { idempotency_key: this.#key, last_try: lastTry };
    return { ...reply, trace_id: this.#traceId, error: { ...reply.error, retryable: true, details } };
  }

  #open(endpoint: Endpoint): Promise<Opened | Broken> {
    return endpoint.open({
      method: "POST",
      target: "/v1/invoke",
      body: this.#body,
      patience: this.#patience,
      signal: this.#signal,
      headers: {
        traceparent: `00-${this.#traceId}-${randomBytes(8).toString("hex")}-01`,
        ...(this.#streamed && { Accept: `${EVENT_STREAM}, application/json` }),
      },
    });
  }

  /** Once a try may have arrived, only the call's own outcome can settle it: no refusal can. */
  #isSettledBy(reply: Reply): boolean {
    return !(this.#inDoubt && reply.status === "rejected");
  }

  #giveUp(endpoint: Endpoint, last: Answer, refusal: Reply | undefined): Reply {
    if (this.#inDoubt) return refusal ? this.conclude(refusal) : this.unanswered(describe(last));
    this.#signal?.throwIfAborted();
    throw endpoint.unreachable(last, "The call was not run.");
  }
}

function isEventStream(opened: Opened | Broken): opened is Opened {
  return !(opened instanceof Broken) && opened.status === 200 && opened.contentType.startsWith(EVENT_STREAM);
}

/** 32 hex digits that begin with the time, so that new rows land side by side in the gateway's indexes. */
function newId(): string {
  return Date.now().toString(16).padStart(12, "0") + randomBytes(10).toString("hex");
}
