// Calls the console's own process, which calls the agent. The page reaches nothing else.

const GONE = { message: "The console has stopped", advice: "Start it again, and open the link that it prints." };

class Problem extends Error {
  constructor({ message, ...details }) {
    super(message);
    Object.assign(this, details);
  }
}

/** Trades the secret in the link for the token, which this tab keeps, and takes it out of the address bar. */
export async function enter() {
  if (location.hash) sessionStorage.token = encodeURIComponent(location.hash.slice(1));
  history.replaceState(null, "", "/");
  sessionStorage.token = (await call("token")).token;
}

function lost(error) {
  throw error.name === "AbortError" ? error : new Problem(GONE);
}

async function request(name, query, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(`/api/${name}?${new URLSearchParams(query)}`, { headers, ...options }).catch(lost);
  if (response.ok) return response;
  const fault = { message: `The console answered ${response.status}`, advice: "Its terminal has the cause." };
  throw new Problem(
    await response.json().then(
      (body) => body.error,
      () => fault,
    ),
  );
}

export const call = async (name, query = {}, method = "GET") => (await request(name, query, { method })).json();

/** Gives `take` each event with its time, and returns the task's last status. */
export async function stream(name, query, message, signal, take) {
  const response = await request(name, query, { method: "POST", body: JSON.stringify(message), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let begun = ""; ;) {
    const { value, done } = await reader.read().catch(lost);
    if (done) throw new Problem(GONE);
    const lines = value.split("\n");
    lines[0] = begun + lines[0];
    begun = lines.pop();
    for (const line of lines.filter(Boolean)) {
      const { at, event, status, error } = JSON.parse(line.slice("data: ".length));
      if (error) throw new Problem(error);
      if (status) return status;
      take(event, at);
    }
  }
}
