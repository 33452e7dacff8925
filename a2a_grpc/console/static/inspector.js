// The side panel: the chosen task's events and stored JSON, and the agent's card.

import { fetchedJson } from "./card.js";
import { byId, el, fill, oncePerFrame } from "./dom.js";
import { EventsView } from "./events.js";

const tabs = [...byId("tabs").children];
const panel = byId("panel");
let [tab, task, events, card] = ["events", null, null, null];
const redraw = oncePerFrame(() => tab === "events" && events?.draw());

function content() {
  if (tab === "card") return card;
  if (!task) return el("p.empty", "Send a message or choose a task, and it will show here.");
  if (tab === "events") return events.node;
  return task.id
    ? fetchedJson("task", { id: task.id })
    : el("p.empty", "There is no task. A direct reply is under Events.");
}

function showTab(name) {
  tab = name;
  for (const each of tabs) {
    each.ariaSelected = each.value === name;
    each.tabIndex = each.value === name ? 0 : -1;
  }
  panel.setAttribute("aria-labelledby", `tab-${name}`);
  fill(panel, content());
  redraw();
}

export function setCard(view) {
  card = view;
  if (tab === "card") showTab(tab);
}

export const inspected = () => task;

/** The card gives way to the task only if the user asked to see that. */
export function inspect(chosen, asked = false) {
  if (chosen !== task) [task, events] = [chosen, chosen && new EventsView(chosen)];
  if (tab !== "card" || asked) showTab(tab === "card" ? "events" : tab);
}

export function taskChanged(changed, statusChanged) {
  if (changed !== task) return;
  if (tab === "task" && statusChanged) showTab(tab);
  redraw();
}

for (const [index, each] of tabs.entries()) {
  each.onclick = () => showTab(each.value);
  each.onkeydown = ({ key }) => {
    const next = tabs[(index + { ArrowRight: 1, ArrowLeft: tabs.length - 1 }[key]) % tabs.length];
    next?.focus();
    next?.click();
  };
}
showTab(tab);
