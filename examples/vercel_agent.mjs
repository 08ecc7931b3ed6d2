// An agent on the Vercel AI SDK. See README.md here.

import { openai } from "@ai-sdk/openai";
import { CALL_BUDGET_INSTRUCTION, Client, toolResult } from "agent-reach-sdk";
import { generateText, isStepCount, jsonSchema, tool } from "ai";

const question = process.argv[2];
const reach = new Client({ defaultTenant: process.env.TENANT });
// In a session, a policy can tell an address that the user gave from one that a tool's result slipped in.
const chat = await reach.startSession(question);

const tools = {};
for (const { function: definition } of await chat.generateToolDefinitions({ readResult: true })) {
  const { name, description, parameters, strict } = definition;
  tools[name] = tool({
    description,
    strict,
    inputSchema: jsonSchema(parameters),
    // A failure is a result too, and a thrown error would make the model repeat a write that may be done.
    execute: async (params, { abortSignal: signal }) =>
      toolResult(await chat.invoke(name, params, { fromModel: true, wait: 50, signal })),
  });
}

const { text } = await generateText({
  model: openai.chat(process.env.MODEL),
  instructions: CALL_BUDGET_INSTRUCTION,
  prompt: question,
  tools,
  stopWhen: isStepCount(10),
});
console.log(text);
