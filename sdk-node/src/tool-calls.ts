/** Reading a model's tool calls and writing their results, in each provider's shape. */

import { forModel } from "./for-models.js";
import { isLong, isObject, stringify } from "./json.js";
import type { Reply } from "./replies.js";

export interface ToolCall {
  provider: "openai" | "openai-responses" | "anthropic" | "gemini";
  id: string | undefined;
  name: string | undefined;
  params: unknown;
  /** The model ran out of tokens within this call, so its params may look whole and not be. */
  cutShort?: boolean;
}

const OUT_OF_TOKENS = ["max_tokens", "model_context_window_exceeded", "length"];
const ALTERNATIVES = ["choices", "candidates"];
const HOLDERS = [...ALTERNATIVES, "message", "tool_calls", "output", "content", "parts"];
const MARKS = [
  ...HOLDERS,
  "promptFeedback",
  "role",
  "type",
  "function",
  "functionCall",
  "function_call",
  "args",
];

/** The calls in a whole response, a message, a list of calls or parts, or one call. */
export function readToolCalls(answer: unknown): ToolCall[] {
  if (answer == null) return [];
  if (Array.isArray(answer)) return answer.flatMap(callsOf);
  if (isObject(answer) && MARKS.some((mark) => answer[mark] != null)) return callsOf(answer);
  throw new TypeError(
    "This is not a model's answer. Pass the provider's finished response (awaited), its message, " +
      "or a list of its tool calls.",
  );
}

function callsOf(item: unknown): ToolCall[] {
  if (!isObject(item)) return [];
  const { type, id, name, role } = item;
  if (["user", "tool", "system", "developer"].includes(role) || type === "function_call_output") {
    throw new TypeError(
      "This holds earlier turns, whose calls would run again. Pass only the model's latest answer.",
    );
  }
  if (item.function)
    return [{ provider: "openai", id, name: item.function.name, params: item.function.arguments }];
  if (type === "function_call") {
    const cutShort = item.status === "incomplete";
    return [{ provider: "openai-responses", id: item.call_id, name, params: item.arguments, cutShort }];
  }
  if (type === "tool_use") return [{ provider: "anthropic", id, name, params: item.input }];
  if (item.delta != null) throw new TypeError("This is a piece of a stream. Pass the finished response.");
  if (type === "tool_call" || type === "tool-call") {
    throw new TypeError("This is a framework's tool call. Pass the provider's own, or give it to invoke().");
  }
  // A message's `function_call` is OpenAI's retired field, which some services fill beside `tool_calls`.
  const gemini =
    role == null && (item.functionCall ?? item.function_call ?? (name && type == null ? item : null));
  if (gemini) return [{ provider: "gemini", id: gemini.id, name: gemini.name, params: gemini.args }];
  return type == null || type === "message" ? callsWithin(item) : [];
}

function callsWithin(item: Record<string, any>): ToolCall[] {
  // Only the first that it has, as a response may offer the same parts under two names.
  const field = HOLDERS.find((name) => [item[name]].flat().some(isObject));
  if (!field) return [];
  // Choices and candidates are alternatives, and running them all would repeat their writes.
  const held = [item[field]].flat().slice(0, ALTERNATIVES.includes(field) ? 1 : undefined);
  const outOfTokens = OUT_OF_TOKENS.includes(item.stop_reason ?? item.finish_reason);
  return held.flatMap((part) => {
    const calls = callsOf(part);
    if (calls.length && outOfTokens && part === held.at(-1)) calls.at(-1)!.cutShort = true;
    return calls;
  });
}

/** What to tell a model of a reply, for a framework that runs each tool call through `invoke`. */
export function toolResult(reply: Reply): string {
  return stringify(forModel(reply));
}

/** What to append to the conversation after the model's own message. */
export function resultMessages(calls: ToolCall[], replies: Reply[]): object[] {
  const [messages, content, parts]: [object[], object[], object[]] = [[], [], []];
  for (const [index, { provider, id, name }] of calls.entries()) {
    const reply = replies[index]!;
    // A model answers an error by trying again, which must not follow a write that may have happened.
    const failed = !["success", "accepted", "unknown"].includes(reply.status);
    if (provider === "openai") {
      messages.push({ role: "tool", tool_call_id: id, content: toolResult(reply) });
    } else if (provider === "openai-responses") {
      messages.push({ type: "function_call_output", call_id: id, output: toolResult(reply) });
    } else if (provider === "anthropic") {
      content.push({ type: "tool_result", tool_use_id: id, content: toolResult(reply), is_error: failed });
    } else {
      const response = { [failed ? "error" : "output"]: withNumbersAsText(forModel(reply)) };
      parts.push({ functionResponse: { name, response, ...(id && { id }) } });
    }
  }
  if (content.length) messages.push({ role: "user", content });
  if (parts.length) messages.push({ role: "user", parts });
  return messages;
}

/** Gemini takes an object, which its package gives to `JSON.stringify`, so long numbers go as strings. */
function withNumbersAsText(value: unknown): unknown {
  const text = JSON.stringify(value, function (this: Record<string, unknown>, key, each) {
    return isLong(this[key]) ? String(this[key]) : each;
  });
  return JSON.parse(text);
}
