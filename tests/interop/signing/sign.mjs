// Reads {card, keys}, the keys being private JWKs, and gives the cards that the peers sign with them.
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import { generateAgentCardSignature } from "@a2a-js/sdk";
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { RequestContext } from "@mastra/core/request-context";
import { getAgentCardByIdHandler } from "@mastra/server/handlers/a2a";

const { card, keys } = JSON.parse(readFileSync(0, "utf8"));
const cards = {};
for (const jwk of keys) {
  const key = createPrivateKey({ key: jwk, format: "jwk" });
  const protectedHeader = { alg: jwk.alg, kid: jwk.kid, typ: "JOSE" };
  cards[`sdk ${jwk.alg}`] = await generateAgentCardSignature(key, protectedHeader)(structuredClone(card));
  if (jwk.alg === "EdDSA") continue; // Mastra does not sign with it

  const privateKey = key.export({ type: "pkcs8", format: "pem" });
  const mastra = new Mastra({
    logger: false,
    agents: { poet: new Agent({ id: "poet", name: "poet", instructions: card.name, model: "unused/unused" }) },
    server: { a2a: { agentCardSigning: { privateKey, protectedHeader } } },
  });
  for (const protocolVersion of ["0.3", "1.0"]) {
    const request = { agentId: "poet", executionUrl: "https://poet.example/", requestContext: new RequestContext() };
    cards[`mastra ${protocolVersion} ${jwk.alg}`] = await getAgentCardByIdHandler({ mastra, protocolVersion, ...request });
  }
}
console.log(JSON.stringify(cards));
