// Has Mastra's A2AAgent suspend on the Poet's question and resume. Arguments: the base URL and a protocol version.
import { A2AAgent } from "@mastra/core/a2a";

const [url, protocolVersion] = process.argv.slice(2);
const agent = new A2AAgent({ url, protocolVersion });
const summary = ({ text, task, resumePayload }) => ({ text, task, suspended: resumePayload?.waitingForInput ?? false });

async function streamed(stream) {
  const chunks = [];
  for await (const chunk of stream.fullStream) if (chunk.type === "text-delta") chunks.push(chunk.payload.text);
  return { ...summary(await stream.getResult()), chunks };
}

const generate = [
  summary(await agent.generate("the sea", { runId: "one" })),
  summary(await agent.resumeGenerate("calm", { runId: "one" })),
];
const stream = [
  await streamed(await agent.stream("the sea", { runId: "two" })),
  await streamed(await agent.resumeStream("calm", { runId: "two" })),
];
console.log(JSON.stringify({ generate, stream }));
