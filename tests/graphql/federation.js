// Apollo's gateway in front of two subgraphs. `orders` places an order, and `billing` then adds its invoice.
// A mutation's `how` says what goes wrong. It prints the gateway's address, and that of the count of orders.

import { createServer } from "node:http";
import { ApolloGateway, IntrospectAndCompose } from "@apollo/gateway";
import { ApolloServer } from "@apollo/server";
import { startStandaloneServer } from "@apollo/server/standalone";
import { buildSubgraphSchema } from "@apollo/subgraph";
import { GraphQLError, parse } from "graphql";

// It would report its use to its makers.
process.env.APOLLO_TELEMETRY_DISABLED = "true";

const placed = [];
const listen = { host: "127.0.0.1", port: 0 };
const fail = (code, status) => {
  throw new GraphQLError(`no: ${code}`, { extensions: { code, ...(status && { http: { status } }) } });
};

async function serve(options, context) {
  const server = new ApolloServer({ ...options, includeStacktraceInErrorResponses: false });
  return (await startStandaloneServer(server, { listen, context })).url;
}

function subgraph(types, resolvers, context) {
  return serve({ schema: buildSubgraphSchema({ typeDefs: parse(types), resolvers }) }, context);
}

function order(_, { ref, how }) {
  const [when, code] = how.split(" ");
  if (when === "refuse") fail(code);
  placed.push(ref);
  if (when === "throw") fail(code);
  return { id: how };
}

const orders = await subgraph(
  `type Query { ok: Boolean }
   type Order @key(fields: "id") { id: ID! }
   type Mutation { order(ref: String!, how: String!, units: Int): Order! }`,
  { Mutation: { order } },
);
const billing = await subgraph(
  `extend type Order @key(fields: "id") { id: ID! @external, invoice: String! }`,
  { Order: { invoice: ({ id }) => (id.startsWith("invoice ") ? fail(id.split(" ")[1]) : "I-1") } },
  async ({ req }) => {
    const [when, status] = (req.body.variables?.representations?.[0].id ?? "").split(" ");
    return when === "billing" ? fail("NO", Number(status)) : {};
  },
);

const subgraphs = [
  { name: "orders", url: orders },
  { name: "billing", url: billing },
];
const gateway = await serve(
  { gateway: new ApolloGateway({ supergraphSdl: new IntrospectAndCompose({ subgraphs }) }) },
  async ({ req }) => {
    const [when, code] = String(req.body.variables?.how).split(" ");
    return when === "door" ? fail(code) : {};
  },
);
const counter = createServer((request, response) => {
  response.end(String(placed.filter((ref) => `/${ref}` === request.url).length));
}).listen(listen, () => console.log("ready", gateway, `http://127.0.0.1:${counter.address().port}/`));
