// Mastra's client as a puppet. Arguments: the base URL, the package, getA2A or getA2AV1, and an agent's id.
import * as a2a from "@a2a-js/sdk";

import { obey } from "./puppet.mjs";

const [baseUrl, name, getter, id] = process.argv.slice(2);
const { MastraClient } = await import(name);
const client = new MastraClient({ baseUrl })[getter](id);
const method = (name) => (params) => client[name](params);
// These give the whole JSON-RPC reply.
const unwrapped = (name) => async (params) => {
  const { result, error } = await client[name](params);
  if (error) throw new Error(error.message);
  return result;
};
const Push = a2a.TaskPushNotificationConfig;

const getA2A = {
  send: [unwrapped("sendMessage")],
  stream: [method("sendMessageStream")],
  get: [unwrapped("getTask")],
  cancel: [unwrapped("cancelTask")],
  subscribe: [method("resubscribeTask")],
  setPush: [method("setTaskPushNotificationConfig")],
  getPush: [method("getTaskPushNotificationConfig")],
  listPush: [async (params) => ({ configs: await client.listTaskPushNotificationConfig(params) })],
  deletePush: [method("deleteTaskPushNotificationConfig")],
  card: [method("getAgentCard")],
};
const getA2AV1 = {
  send: [method("sendMessage"), a2a.SendMessageRequest, a2a.SendMessageResponse],
  stream: [method("sendMessageStream"), a2a.SendMessageRequest, a2a.StreamResponse],
  get: [method("getTask"), a2a.GetTaskRequest, a2a.Task],
  list: [method("listTasks"), a2a.ListTasksRequest, a2a.ListTasksResponse],
  cancel: [method("cancelTask"), a2a.CancelTaskRequest, a2a.Task],
  subscribe: [method("resubscribeTask"), a2a.SubscribeToTaskRequest, a2a.StreamResponse],
  setPush: [method("createTaskPushNotificationConfig"), Push, Push],
  getPush: [method("getTaskPushNotificationConfig"), a2a.GetTaskPushNotificationConfigRequest, Push],
  listPush: [
    method("listTaskPushNotificationConfigs"),
    a2a.ListTaskPushNotificationConfigsRequest,
    a2a.ListTaskPushNotificationConfigsResponse,
  ],
  deletePush: [method("deleteTaskPushNotificationConfig"), a2a.DeleteTaskPushNotificationConfigRequest],
  card: [method("getAgentCard"), undefined, a2a.AgentCard],
};
await obey({ getA2A, getA2AV1 }[getter]);
