/** Only compiled: the SDK's types fit each provider's own, and refuse mistakes. */

import type Anthropic from "@anthropic-ai/sdk";
import type { Content, GenerateContentResponse, Tool } from "@google/genai";
import { Client, verifyCallback } from "agent-reach-sdk";
import type OpenAI from "openai";

const reach = new Client({ defaultTenant: "shop", apiKey: process.env.KEY });

export async function providers(
  a: OpenAI.Responses.Response,
  b: Anthropic.Message,
  c: GenerateContentResponse,
) {
  (await reach.searchTools("refund")) satisfies OpenAI.ChatCompletionTool[];
  (await reach.generateToolDefinitions({ format: "openai-responses" })) satisfies OpenAI.Responses.Tool[];
  (await reach.searchTools("refund", { format: "anthropic" })) satisfies Anthropic.Tool[];
  (await reach.generateToolDefinitions({ format: "gemini" })) satisfies Tool[];
  (await reach.runToolCalls(a)) satisfies OpenAI.Responses.ResponseInput;
  (await reach.runToolCalls(b.content)) satisfies Anthropic.MessageParam[];
  (await reach.runToolCalls(c.functionCalls)) satisfies Content[];
  // @ts-expect-error: these are OpenAI's.
  (await reach.generateToolDefinitions()) satisfies Anthropic.Tool[];
}

export async function replies(request: Request) {
  const reply = await reach.wait(await reach.invoke<{ id: string }>("ticket.create"));
  // @ts-expect-error: only a success has the data.
  reply.data.id;
  if (reply.ok) reply.data.id satisfies string;
  else if (reply.status === "accepted") reply.task_id satisfies string;
  else reply.error.code satisfies string;
  // @ts-expect-error: it is sessionId.
  await reach.invoke("ticket.create", {}, { session_id: "s" });
  verifyCallback(await request.arrayBuffer(), request.headers, process.env.SECRET);
}
