/** What an answer, or the lack of one, says about a request. No I/O but the pause between tries. */

import { setTimeout as sleep } from "node:timers/promises";

import { parse } from "./json.js";
import { asReply, type Reply } from "./replies.js";
import { Broken, Silence } from "./transport.js";

/** Seconds on top of the time that the gateway was told to take. A locked database alone can add 10. */
export const GRACE = 30;
const FIRST_PAUSE = 0.25;
const LONGEST_PAUSE = 5;

export type Answer = { status: number; text: string } | Broken;
export type Shape<T> = (wire: unknown) => T | undefined;

/** The answer's body, if it is the gateway's and not, say, a proxy's error page. */
function read<T>(answer: Answer, shape: Shape<T>, decode = parse): T | undefined {
  if (answer instanceof Broken) return undefined;
  try {
    return shape(decode(answer.text));
  } catch {
    return undefined;
  }
}

export function replyIn(answer: Answer): Reply | undefined {
  return read(answer, asReply);
}

export function found<T>(answer: Answer, shape: Shape<T>, decode = parse): T | undefined {
  return answer instanceof Broken || answer.status >= 300 ? undefined : read(answer, shape, decode);
}

export function mayHaveArrived(answer: Answer): boolean {
  if (answer instanceof Broken) return answer.sent;
  // A proxy turns a request away with a 3xx or 4xx. With a 5xx it may have passed it on first.
  return answer.status < 300 || answer.status === 408 || answer.status >= 499;
}

export function worthRepeating(answer: Answer): boolean {
  // After silence, the time that the caller allowed is spent.
  if (answer instanceof Broken) return !(answer.cause instanceof Silence);
  return answer.status === 429 || mayHaveArrived(answer);
}

export function describe(answer: Answer): string {
  return answer instanceof Broken ? answer.message : `HTTP ${answer.status}, not in the gateway's format`;
}

/** Backs off after that many setbacks. An abort only ends it early. */
export async function pause(setbacks: number, signal?: AbortSignal, atMost = Infinity): Promise<void> {
  const seconds = Math.min(FIRST_PAUSE * 2 ** (setbacks - 1), LONGEST_PAUSE) * (0.5 + Math.random() / 2);
  await sleep(Math.min(seconds, atMost) * 1000, undefined, { signal }).catch(() => {});
}
