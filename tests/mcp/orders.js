// An order desk on the TypeScript SDK, over stdio: node orders.js LIBRARY LOG
import { appendFileSync, readFileSync } from "node:fs";
import { z } from "zod";

const [library, log] = process.argv.slice(2);
const first = library === "typescript-1";
const { McpServer } = await import(first ? "@modelcontextprotocol/sdk/server/mcp.js" : "@modelcontextprotocol/server");
const { StdioServerTransport } = await import(
  first ? "@modelcontextprotocol/sdk/server/stdio.js" : "@modelcontextprotocol/server/stdio"
);

const text = (words) => ({ content: [{ type: "text", text: words }] });
const inputSchema = z.object({
  tag: z.string(),
  then: z.string().optional(),
  // A rule that the tool's schema does not show.
  count: z.number().refine((count) => count > 0).optional(),
});
const server = new McpServer({ name: "orders", version: "1" });

server.registerTool("order", { inputSchema }, ({ tag, then }) => {
  if (then === "refuse") throw new Error(`Out of stock: ${tag}`);
  appendFileSync(log, `${tag}\n`);
  if (then === "raise") throw new Error("The disk is full");
  // The SDK refuses this result with the code for invalid params.
  return then === "validate" ? { content: "placed" } : text("placed");
});
server.registerTool("stock", { inputSchema, annotations: { readOnlyHint: true } }, ({ tag }) => {
  appendFileSync(log, `${tag}\n`);
  return text(String(readFileSync(log, "utf8").split(tag).length - 1));
});
await server.connect(new StdioServerTransport());
