// Mastra's client as a puppet. Arguments: the base URL, the package, getA2A or getA2AV1, and an agent's id.
import { METHODS, obey, TYPES } from "./puppet.mjs";

const [baseUrl, name, getter, id] = process.argv.slice(2);
const { MastraClient } = await import(name);
const client = new MastraClient({ baseUrl })[getter](id);

// These give the whole JSON-RPC reply.
const unwrapped = (name) => async (params) => {
  const { result, error } = await client[name](params);
  if (error) throw new Error(error.message);
  return result;
};

if (getter === "getA2AV1") {
  await obey(client, METHODS, TYPES);
} else {
  await obey(client, {
    ...METHODS,
    send: unwrapped("sendMessage"),
    get: unwrapped("getTask"),
    cancel: unwrapped("cancelTask"),
    setPush: "setTaskPushNotificationConfig",
    listPush: async (params) => ({ configs: await client.listTaskPushNotificationConfig(params) }),
  });
}
