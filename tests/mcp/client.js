// Lists and calls with the official TypeScript clients, and prints what each of them saw.
import * as v2 from "@modelcontextprotocol/client";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const about = { name: "test", version: "1.0.0" };

async function use(client, Transport, n) {
  const requestInit = { headers: { Authorization: `Bearer ${process.env.API_KEY}` } };
  const transport = new Transport(new URL(process.env.MCP_URL), { requestInit });
  await client.connect(transport);
  const { tools } = await client.listTools();
  const result = await client.callTool({ name: "ticket__create", arguments: { n } });
  const version = transport.protocolVersion;
  await client.close();
  return { version, tools: tools.map((tool) => tool.name), result };
}

const modern = new v2.Client(about, { versionNegotiation: { mode: "auto" } });
const seen = [
  await use(new Client(about), StreamableHTTPClientTransport, 1),
  await use(modern, v2.StreamableHTTPClientTransport, 2),
];
console.log(JSON.stringify(seen));
