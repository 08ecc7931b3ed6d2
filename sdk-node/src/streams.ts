/** What `stream` returns: the chunks of one call, and then its reply. */

import type { Call } from "./calls.js";
import type { Endpoint } from "./endpoint.js";
import { events } from "./events.js";
import { parse } from "./json.js";
import { asReply, type Reply } from "./replies.js";
import { Broken } from "./transport.js";

const GARBLED = "the stream is not in the gateway's format";

/** The call is sent when iteration begins. Leaving the loop stops listening, and does not undo a write. */
export class Stream<Chunk = any, Data = any> implements AsyncIterable<Chunk> {
  readonly #chunks: AsyncGenerator<Chunk, void>;
  #reply: Reply<Data> | undefined;

  /** @internal */
  constructor(call: Call, endpoint: Endpoint) {
    this.#chunks = this.#read(call, endpoint);
  }

  [Symbol.asyncIterator](): AsyncIterator<Chunk, void> {
    return this.#chunks;
  }

  /** The call's outcome, once the chunks have run out. `unknown` if the stream broke or was left. */
  get reply(): Reply<Data> {
    if (!this.#reply)
      throw new Error("The stream has not ended. Iterate over all its chunks, then read `reply`.");
    return this.#reply;
  }

  /** A stream that has begun is never asked for again, so no chunk comes twice. */
  async *#read(call: Call, endpoint: Endpoint): AsyncGenerator<Chunk, void> {
    const opened = await call.send(endpoint);
    if ("ok" in opened) {
      this.#reply = opened;
      return;
    }
    let cause = "the stream was closed before its result";
    try {
      for await (const [name, data] of events(opened.body)) {
        if (name === "chunk") yield parse(data) as Chunk;
        if (name === "result") {
          const reply = asReply(parse(data));
          this.#reply = reply ? call.conclude(reply) : call.unanswered(GARBLED);
          return;
        }
      }
    } catch (error) {
      cause = error instanceof Broken ? error.message : GARBLED;
    } finally {
      this.#reply ??= call.unanswered(cause);
    }
  }
}
