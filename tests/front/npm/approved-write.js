// Usage: node approved-write.js 1|2 legacy|auto URL TOKEN, or with COMMAND ARGS... in place of URL and TOKEN.
// Writes a file with the official TypeScript client, approves when asked, and prints what happened as JSON.
const [major, mode, target, ...rest] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport, StdioClientTransport, ElicitRequestSchema } = Object.assign(
  {},
  ...(await Promise.all(
    (major === "1"
      ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js", "sdk/types.js"]
      : ["client", "client/stdio"]
    ).map((name) => import(`@modelcontextprotocol/${name}`)),
  )),
);

const questions = [];
const errors = [];
const client = new Client(
  { name: "tests", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode } },
);
client.onerror = (error) => errors.push(String(error));
client.setRequestHandler(major === "1" ? ElicitRequestSchema : "elicitation/create", async ({ params }) => {
  questions.push(params.message);
  return { action: "accept", content: { choice: "once" } };
});
await client.connect(
  target.startsWith("http:")
    ? new StreamableHTTPClientTransport(new URL(target), {
        requestInit: { headers: { Authorization: `Bearer ${rest[0]}` } },
      })
    : new StdioClientTransport({ command: target, args: rest, env: process.env }),
);
const { tools } = await client.listTools();
const written = await client.callTool({ name: "Write", arguments: { path: "note.txt", content: "approved\n" } });
const read = await client.callTool({ name: "Cat", arguments: { path: "note.txt" } });
const version = client.getNegotiatedProtocolVersion?.();
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), questions, errors, version, written, read }));
await client.close();
