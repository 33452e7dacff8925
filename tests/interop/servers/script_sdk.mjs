// tests/support/script.py's agent on @a2a-js/sdk.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { AgentCard, Artifact, Message, TaskState } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, restHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService, UserBuilder as GrpcUserBuilder } from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";

const said = (text) => Message.fromJSON({ messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }] });
const cancels = new Map();

async function obey({ taskId, contextId, userMessage, task }, bus) {
  const text = userMessage.parts[0].content.value;
  const [verb, rest] = text.split(" ");
  const status = (name, words) => {
    const now = { state: TaskState[`TASK_STATE_${name}`], message: words && said(words), timestamp: new Date().toISOString() };
    bus.publish(AgentEvent.statusUpdate({ taskId, contextId, status: now }));
  };
  const output = (parts, artifactId = randomUUID(), append = false) => {
    const artifact = { ...Artifact.fromJSON({ artifactId }), parts };
    bus.publish(AgentEvent.artifactUpdate({ taskId, contextId, artifact, append, lastChunk: false }));
  };
  if (verb === "direct") return bus.publish(AgentEvent.message(said("no task")));
  const submitted = { state: TaskState.TASK_STATE_SUBMITTED };
  bus.publish(AgentEvent.task(task ?? { id: taskId, contextId, status: submitted, artifacts: [], history: [userMessage] }));
  status("WORKING");
  if (task) {
    output(said(`answer: ${text}`).parts);
  } else if (verb === "count") {
    for (let number = 0; number < Number(rest); number++) {
      output(said(`${number} `).parts, "numbers", number > 0);
      await sleep(10);
    }
  } else if (verb === "ask") {
    output(said("before").parts);
    return status("INPUT_REQUIRED", "Which?");
  } else if (verb === "fail" || verb === "reject") {
    return status(verb === "fail" ? "FAILED" : "REJECTED", "No luck");
  } else if (verb === "hang") {
    await new Promise((resolve) => cancels.set(taskId, resolve));
    return status("CANCELED");
  } else {
    output(userMessage.parts);
  }
  status("COMPLETED");
}

const executor = {
  async execute(context, bus) {
    await obey(context, bus);
    bus.finished();
  },
  async cancelTask(taskId) {
    cancels.get(taskId)?.();
  },
};

const app = express();
const http = app.listen(0, "127.0.0.1");
await once(http, "listening");
const url = `http://127.0.0.1:${http.address().port}`;
const card = AgentCard.fromJSON({
  name: "Script",
  capabilities: { streaming: true, pushNotifications: true },
  supportedInterfaces: Object.entries({ GRPC: "", JSONRPC: `${url}/rpc`, "HTTP+JSON": `${url}/rest` }).map(
    ([protocolBinding, url]) => ({ protocolBinding, url, protocolVersion: "1.0" }),
  ),
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), executor);

const rpc = new grpc.Server();
rpc.addService(A2AService, grpcService({ requestHandler, userBuilder: GrpcUserBuilder.noAuthentication }));
const port = await promisify(rpc.bindAsync).call(rpc, "127.0.0.1:0", grpc.ServerCredentials.createInsecure());
card.supportedInterfaces[0].url = `127.0.0.1:${port}`;

const options = { requestHandler, userBuilder: UserBuilder.noAuthentication };
app.use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }));
app.use("/rpc", jsonRpcHandler(options));
app.use("/rest", restHandler(options));
console.log(`ready ${url}`);
