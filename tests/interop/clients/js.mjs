// @a2a-js/sdk's client as a puppet. Arguments: the base URL, a binding and a protocol version.
import * as a2a from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

import { obey } from "./puppet.mjs";

const [url, binding, version] = process.argv.slice(2);
const Transport = { GRPC: GrpcTransportFactory, JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory }[binding];
const legacy = version === "0.3";
const card = await new DefaultAgentCardResolver().resolve(url);
// The client would take 1.0 wherever the card offers it.
if (legacy) card.supportedInterfaces = card.supportedInterfaces.filter((each) => each.protocolVersion === "0.3");
const transports = [new Transport({ legacyCompat: { enabled: legacy } })];
const client = await new ClientFactory({ transports }).createFromAgentCard(card);

const TaskOrMessage = { toJSON: (value) => (value.status ? a2a.Task : a2a.Message).toJSON(value) };
const Push = a2a.TaskPushNotificationConfig;
const method = (name) => client[name].bind(client);
await obey({
  send: [method("sendMessage"), a2a.SendMessageRequest, TaskOrMessage],
  stream: [method("sendMessageStream"), a2a.SendMessageRequest, a2a.StreamResponse],
  get: [method("getTask"), a2a.GetTaskRequest, a2a.Task],
  list: [method("listTasks"), a2a.ListTasksRequest, a2a.ListTasksResponse],
  cancel: [method("cancelTask"), a2a.CancelTaskRequest, a2a.Task],
  subscribe: [method("resubscribeTask"), a2a.SubscribeToTaskRequest, a2a.StreamResponse],
  setPush: [method("createTaskPushNotificationConfig"), Push, Push],
  getPush: [method("getTaskPushNotificationConfig"), a2a.GetTaskPushNotificationConfigRequest, Push],
  listPush: [
    method("listTaskPushNotificationConfig"),
    a2a.ListTaskPushNotificationConfigsRequest,
    a2a.ListTaskPushNotificationConfigsResponse,
  ],
  deletePush: [method("deleteTaskPushNotificationConfig"), a2a.DeleteTaskPushNotificationConfigRequest],
  card: [() => client.getAgentCard(), undefined, a2a.AgentCard],
});
