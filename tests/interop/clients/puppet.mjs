import { createInterface } from "node:readline";

/** Obeys test_clients.py. An operation is [method, request type, reply type]; without types, JSON passes as it is. */
export async function obey(operations) {
  const tell = (line) => console.log(JSON.stringify(line));
  for await (const line of createInterface({ input: process.stdin })) {
    const [name, params] = JSON.parse(line);
    const [method, Request, Reply] = operations[name];
    try {
      const reply = await method(Request ? Request.fromJSON(params) : params);
      for await (const value of reply?.[Symbol.asyncIterator] ? reply : [reply]) {
        tell({ value: Reply ? Reply.toJSON(value) : (value ?? null) });
      }
      tell({});
    } catch (error) {
      tell({ error: `${error.constructor.name}: ${error.message}` });
    }
  }
}
