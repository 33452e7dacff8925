// Reads {url, agent, keys} and says which peers accept the card that is served there.
import { createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { DefaultAgentCardResolver } from "@a2a-js/sdk/client";
import { MastraClient } from "@mastra/client-js";

console.debug = () => {};
const { url, agent, keys } = JSON.parse(readFileSync(0, "utf8"));
const find = (kid) => keys.find((key) => key.kid === kid);
const verify = verifyAgentCardSignature(async (kid) => createPublicKey({ key: find(kid), format: "jwk" }));
const verifySignature = { keyProvider: ({ kid }) => find(kid), algorithms: keys.map((key) => key.alg) };

const checks = {
  fetched: async () => verify(await (await fetch(`${url}/.well-known/agent-card.json`)).json()),
  resolved: async () => verify(await new DefaultAgentCardResolver().resolve(url)),
  mastra: async () => {
    const card = await new MastraClient({ baseUrl: url }).getA2A(agent).getAgentCard({ verifySignature });
    if (!card.signatures?.length) throw new Error("unsigned"); // Mastra would let it pass
  },
};
const results = {};
for (const [name, check] of Object.entries(checks)) {
  results[name] = await check().then(() => "ok", (error) => error.message);
}
console.log(JSON.stringify(results));
