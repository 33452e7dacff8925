// Asks the Poet for a poem, answers its question from standard input, and prints the reply as it comes.
//
//   npm ci && npm run build && node dist/main.js 127.0.0.1:50051 "the sea"
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";

import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { A2AService, type Part, Role, TaskState, type TaskStatus } from "./gen/lf/a2a/v1/a2a_pb.js";

const [address, topic] = process.argv.slice(2);
if (!topic) fail("usage: main.js HOST:PORT TOPIC");
const agent = createClient(A2AService, createGrpcTransport({ baseUrl: `http://${address}` }));

const input = createInterface({ input: process.stdin });
const answers = input[Symbol.asyncIterator]();
let task = await send("", topic);
while (task.status?.state === TaskState.INPUT_REQUIRED) {
  console.log(text(task.status.message?.parts));
  const answer = await answers.next();
  if (answer.done) fail("no answer was given");
  task = await send(task.id, answer.value);
}
input.close();
if (task.status?.state !== TaskState.COMPLETED) {
  fail(`${TaskState[task.status?.state ?? TaskState.UNSPECIFIED]}: ${text(task.status?.message?.parts)}`);
}
console.log();

/** Starts a task, or answers the one named, and prints its output until it ends or asks a question. */
async function send(id: string, words: string) {
  const events = agent.sendStreamingMessage({
    message: { messageId: randomUUID(), taskId: id, role: Role.USER, parts: [{ content: { case: "text", value: words } }] },
  });
  let status: TaskStatus | undefined;
  for await (const { payload } of events) {
    if (payload.case === "task") ({ id, status } = payload.value);
    else if (payload.case === "statusUpdate") status = payload.value.status;
    else if (payload.case === "artifactUpdate") process.stdout.write(text(payload.value.artifact?.parts));
  }
  return { id, status };
}

function text(parts: Part[] = []): string {
  return parts.map(({ content }) => (content.case === "text" ? content.value : "")).join("");
}

function fail(reason: string): never {
  console.error(reason);
  process.exit(1);
}
