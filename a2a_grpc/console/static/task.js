// One task in the chat, or a direct reply: it takes events and draws what each adds.

import { button, el, fill } from "./dom.js";
import { schemaForm } from "./form.js";
import { badge, duration, stateName, textOf, toneOf } from "./format.js";
import { Parts, userMessage } from "./parts.js";

const PARTIAL = "a2aGrpcPartial";

const keyOf = (message) => message.messageId || JSON.stringify(message.parts);

export class Task {
  id = "";
  contextId = "";
  title = "";
  status = {};
  calls = []; // for the inspector: each send or watch, with its events
  form = null;
  #body = el("div.body");
  #state = el("span");
  #footer;
  #artifacts = new Map();
  #messages = new Set(); // the ids of those on show
  #progress = null;
  #question = null;

  /** `actions` has `answer(task, value)` and `inspect(task)`. */
  constructor(actions) {
    this.actions = actions;
    this.#footer = el(
      "div.row.footer",
      this.#state,
      button("Inspect", () => actions.inspect(this)),
    );
    this.node = el("article.task", this.#body, this.#footer);
  }

  get running() {
    return toneOf(this.status.state) === "running";
  }

  get waiting() {
    return toneOf(this.status.state) === "waiting";
  }

  /** Shows the user's message. Gives a function that takes it back, for when the agent refuses it. */
  say(message) {
    const node = this.#body.appendChild(userMessage(message));
    this.#messages.add(keyOf(message));
    this.title ||= textOf(message.parts);
    this.#progress = null;
    if (!this.id) fill(this.#state, el("span.badge.running", "Sending"));
    return () => node.remove();
  }

  take({ task, message, statusUpdate, artifactUpdate }) {
    const about = task ?? message ?? statusUpdate ?? artifactUpdate;
    this.id = task?.id || (!message && about.taskId) || this.id;
    this.contextId = about.contextId || this.contextId;
    if (artifactUpdate) this.#addOutput(artifactUpdate.artifact, artifactUpdate.append, artifactUpdate.lastChunk);
    else if (statusUpdate) this.setStatus(statusUpdate.status);
    else if (task) this.#takeSnapshot(task);
    else this.#takeReply(message);
  }

  #takeReply(message) {
    this.#show(message, "reply");
    fill(this.#state, el("span.badge.good", "Direct reply"));
  }

  #takeSnapshot({ history = [], artifacts = [], status }) {
    const justSent = !this.status.state && this.#messages.size > 0; // which an agent may store under another id
    for (const message of history) {
      if (this.#messages.has(keyOf(message)) || (status.message && keyOf(message) === keyOf(status.message))) continue;
      if (message.role !== "ROLE_USER") this.#show(message, "reply");
      else if (!justSent) this.say(message);
      else this.#messages.add(keyOf(message));
    }
    for (const artifact of artifacts) this.#addOutput(artifact, false, true);
    this.setStatus(status);
  }

  #show(message, kind, heading) {
    this.#messages.add(keyOf(message));
    const parts = new Parts(message.parts);
    const tools = kind === "reply" && el("div.tools", parts.copyButton());
    return this.#body.appendChild(el(`div.${kind}`, heading && el("div.heading", heading), parts.node, tools));
  }

  #addOutput({ artifactId, name, description, metadata = {}, parts = [] }, append, last) {
    let shown = this.#artifacts.get(artifactId);
    if (!shown) {
      shown = { heading: el("div.heading"), holder: el("div"), tools: el("div.tools") };
      this.#body.append(el("div.artifact", shown.heading, shown.holder, shown.tools));
      this.#artifacts.set(artifactId, shown);
    }
    if (!append || !shown.parts) {
      shown.parts = new Parts();
      fill(shown.holder, shown.parts.node);
      fill(shown.tools);
      shown.about = {};
    }
    shown.parts.add(parts, { chunks: true });
    const { about, heading } = shown;
    if (name && (description || name !== parts[0]?.filename)) about.name = name;
    if (description) about.description = el("span.faint", description);
    if (PARTIAL in metadata) about.draft = el("span.chip", "Draft");
    if (!append || name || description || about.draft) fill(heading, about.name, about.description, about.draft);
    if (last || !shown.tools.firstChild) fill(shown.tools, shown.parts.copyButton());
  }

  setStatus(status) {
    const { state, message } = status;
    const known = JSON.stringify([state, message]) === JSON.stringify([this.status.state, this.status.message]);
    this.status = status;
    const took = !this.running && this.calls.at(-1)?.message && this.calls.at(-1).events.at(-1)?.at;
    fill(this.#state, badge(state), took && el("span.faint", duration(took)));
    if (known) return;
    this.#closeQuestion();
    if (this.waiting) this.#ask(message ?? { parts: [] }, state);
    else if (this.running && message?.parts.length && message.role !== "ROLE_USER") this.#note(message);
    else if (message?.parts.length && !this.running) this.#conclude(message, state);
  }

  #conclude(message, state) {
    if (toneOf(state) === "good") this.#show(message, "reply");
    else this.#show(message, `callout.${toneOf(state)}`, stateName(state));
  }

  /** The latest note is the summary, and all of them are behind it. */
  #note(message) {
    this.#messages.add(keyOf(message));
    if (!this.#progress) {
      const [latest, number, list] = [el("span.latest"), el("span.number"), el("ol")];
      this.#progress = { latest, number, list, notes: 0 };
      this.#body.append(el("details.progress", el("summary", latest, number), list));
    }
    const { latest, number, list } = this.#progress;
    latest.textContent = textOf(message.parts).slice(0, 300) || "Progress";
    number.textContent = ++this.#progress.notes > 1 ? `${this.#progress.notes} steps` : "";
    list.append(el("li", new Parts(message.parts).node));
  }

  #ask(message, state) {
    const schema = message.metadata?.answerSchema;
    this.#question = this.#show(
      message,
      "callout.waiting",
      state === "TASK_STATE_AUTH_REQUIRED" ? "The agent needs authorization" : "The agent asks",
    );
    if (schema)
      this.form = this.#question.appendChild(schemaForm(schema, "Answer", (value) => this.actions.answer(this, value)));
  }

  #closeQuestion() {
    this.form?.remove();
    this.#question?.classList.replace("waiting", "neutral");
    this.form = this.#question = null;
  }
}
