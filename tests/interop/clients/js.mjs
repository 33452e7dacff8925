// @a2a-js/sdk's client as a puppet. Arguments: the base URL, a binding and a protocol version.
import * as a2a from "@a2a-js/sdk";
import { ClientFactory, DefaultAgentCardResolver, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";
import { GrpcTransportFactory } from "@a2a-js/sdk/client/grpc";

import { METHODS, obey, TYPES } from "./puppet.mjs";

const [url, binding, version] = process.argv.slice(2);
const Transport = { GRPC: GrpcTransportFactory, JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory }[binding];
const legacy = version === "0.3";
const card = await new DefaultAgentCardResolver().resolve(url);
// The client would take 1.0 wherever the card offers it.
if (legacy) card.supportedInterfaces = card.supportedInterfaces.filter((each) => each.protocolVersion === "0.3");
const transports = [new Transport({ legacyCompat: { enabled: legacy } })];
const client = await new ClientFactory({ transports }).createFromAgentCard(card);

const TaskOrMessage = { toJSON: (value) => (value.status ? a2a.Task : a2a.Message).toJSON(value) };
await obey(
  client,
  { ...METHODS, listPush: "listTaskPushNotificationConfig" },
  { ...TYPES, send: [a2a.SendMessageRequest, TaskOrMessage] },
);
