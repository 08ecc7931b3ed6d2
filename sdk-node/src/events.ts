/** Reading server-sent events. */

import { MAX_ANSWER_BYTES } from "./transport.js";

/** The name and data of each whole event. Lines end at LF alone: U+2028 is found inside JSON strings. */
export async function* events(body: AsyncIterable<Uint8Array>): AsyncGenerator<[string, string]> {
  const decoder = new TextDecoder();
  let [unfinished, name, data] = ["", "", ""];
  for await (const received of body) {
    const lines = decoder.decode(received, { stream: true }).split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop()!;
    for (const line of lines) {
      if (line.startsWith("event:")) name = line.slice("event:".length).trim();
      else if (line.startsWith("data:")) data += `${line.slice("data:".length)}\n`;
      else if (line === "" || line === "\r") {
        if (data) yield [name, data];
        name = data = "";
      }
    }
    if (unfinished.length + data.length > MAX_ANSWER_BYTES) throw new RangeError("an event is over 64 MiB");
  }
}
