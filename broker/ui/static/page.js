// Keeps the page current, and sends what the user does. The server renders all HTML.

import { follow, isFollowed, morph } from "./morph.js";

const [main, dialog, offline, told] = ["main", "dialog", "offline", "told"].map((id) => document.getElementById(id));
const all = (selector) => [...document.querySelectorAll(selector)];
const ENDED = "This page's server has ended. Run `stockade ui` again for a new address.";
const SETTLING_MS = 600;

let [timer, turn, shown] = [0, 0, ""];
const settling = new WeakMap();

// A button that has just appeared, or slid under the pointer, is not the one that the user meant.
function settle(button) {
  button.ariaDisabled = "true";
  clearTimeout(settling.get(button));
  settling.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLING_MS));
}

function write(element, text) {
  const code = (name) => Object.assign(document.createElement("code"), { textContent: name });
  element.replaceChildren(...text.split("`").map((part, index) => (index % 2 ? code(part) : part)));
}

function tell(text, isProblem) {
  const [note, close] = ["p", "button"].map((name) => document.createElement(name));
  const box = Object.assign(document.createElement("div"), { className: isProblem ? "problem" : "" });
  write(note, text);
  Object.assign(close, { textContent: "×", ariaLabel: "Dismiss", onclick: () => box.remove() });
  box.append(note, close);
  told.replaceChildren(...[...told.children].slice(-2), box);
  if (!isProblem && !text.includes("\n")) setTimeout(() => box.remove(), 6000);
}

async function ask(address, options) {
  try {
    const reply = await fetch(address, options);
    return reply.status === 401 ? { text: ENDED } : { reply, status: reply.status, text: await reply.text() };
  } catch {
    return { text: ENDED };
  }
}

async function update(force = false) {
  clearTimeout(timer);
  const [mine, started] = [++turn, performance.now()];
  const headers = { "X-Update": document.visibilityState };
  const { reply, status, text } = await ask(location.href, { headers });
  if (mine !== turn) return;
  if (reply?.redirected) history.replaceState(null, "", reply.url);
  document.body.classList.toggle("offline", status !== 200);
  offline.hidden = status === 200 || Boolean(main.querySelector("[data-post=start]"));
  if (status !== 200) write(offline, text);
  else if (text !== shown || force) show(text, force);
  // A view that is dear to make is made less often, so that watching costs the agents little.
  const pause = Math.max(document.hidden ? 4000 : 1000, Math.min(15 * (performance.now() - started), 15000));
  timer = setTimeout(update, status === 200 ? pause : 1000);
}

function show(html, force) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const answers = () => all("[data-post^=answer]").map((button) => [button, button.getBoundingClientRect().top]);
  const before = new Map(answers());
  document.title = page.title;
  morph(document.getElementById("views"), page.getElementById("views"));
  const isHeld = morph(main, page.getElementById("main"), force);
  shown = isHeld ? "" : html;
  for (const button of all(".newer")) button.hidden = !isHeld;
  for (const [button, top] of answers()) {
    if (!(Math.abs(before.get(button) - top) < 4)) settle(button);
  }
  fill();
}

// Loads what an opened section shows, and starts each output at its end.
function fill() {
  for (const pane of all(".output")) if (!isFollowed(pane)) follow(pane);
  for (const part of all("details[open] .lazy:not([data-filled])")) {
    part.dataset.filled = "";
    const address = part.dataset.src;
    ask(address).then(({ status, text }) => {
      if (address !== part.dataset.src) return;
      if (status === 200) part.innerHTML = text;
      else write(part, text);
      fill();
    });
  }
}

function openDialog(html) {
  dialog.close();
  dialog.innerHTML = html;
  dialog.showModal();
  settle(dialog.querySelector("[data-post]"));
}

async function press(button) {
  const { post, confirm } = button.dataset;
  if (document.body.ariaBusy === "true") return;
  const address = new URL(post ?? confirm, location.href);
  for (const input of button.closest("dialog")?.querySelectorAll("input") ?? []) {
    address.searchParams.set(input.name, input.value);
  }
  document.body.ariaBusy = "true";
  const { status, text } = await ask(address, { method: post ? "POST" : "GET" });
  document.body.ariaBusy = null;
  if (status === (post ? 409 : 200)) return openDialog(text);
  dialog.close();
  tell(text, status !== 200);
  update();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button) return;
  event.preventDefault();
  if (button.matches("[data-close]")) dialog.close();
  else if (button.matches(".newer")) update(true).then(() => scrollTo(0, 0));
  else if (button.matches("[data-post], [data-confirm]") && event.detail < 2 && !button.ariaDisabled) press(button);
});

// A number answers only the question that has the focus, and only the user ever gives it to one.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open || event.target.matches("input")) return;
  const [cards, card] = [all(".question"), document.activeElement.closest(".question")];
  const step = { j: 1, k: -1 }[event.key];
  if (step && cards.length) {
    const next = card ? (cards[cards.indexOf(card) + step] ?? card) : cards[0];
    next.focus({ preventScroll: true });
    next.scrollIntoView({ block: "nearest" });
  } else if (card && /^[1-9]$/.test(event.key) && !event.repeat) {
    const { top, bottom } = card.getBoundingClientRect();
    const button = card.querySelector(`[aria-keyshortcuts="${event.key}"]`);
    if (button && !button.ariaDisabled && bottom > 80 && top < innerHeight - 40) press(button);
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.id !== "find") return;
  const address = new URL(location.href);
  address.searchParams.set("find", target.value);
  history.replaceState(null, "", address);
  clearTimeout(timer);
  timer = setTimeout(update, 150);
});

// What an update left alone for the user's sake is caught up with afterwards.
for (const name of ["scroll", "selectionchange"]) document.addEventListener(name, () => (shown = ""), true);
document.addEventListener("toggle", fill, true);
document.addEventListener("visibilitychange", () => document.hidden || update());
fill();
timer = setTimeout(update, 1000);
