// The queue and the keys.
import { add } from "./adding.js";
import { $, ask, card, make, picturesOf, say, showIn, thumbnail, zoom } from "./parts.js";
import { showStatus } from "./status.js";

const seat = crypto.getRandomValues(new Uint32Array(2)).join("-");
const form = await ask("/review/form");
const views = ["review", "decided", "status"];
const judged = [], keys = { x: $("cannot"), u: $("undo"), z: $("zoom") };
let current = null, listed = "", activeAt = Date.now(), turn = Promise.resolve();

const view = () => views.find((name) => location.hash === `#${name}`) ?? "review";
// A page that was left open must not keep the most urgent case from the other reviewers.
const isAway = () => Date.now() - activeAt > 10 * 60_000;
// One at a time, so that a slow reply cannot bring back a case that has been judged.
const inTurn = (work) => (turn = turn.then(work).catch((error) => say(error.message, true)));

async function refresh() {
  const status = await ask("/status");
  showStatus(status, form);
  $("waiting").textContent = status.waiting.toLocaleString("en");
  if (view() === "review" && !isAway()) return showQueue(await ask("/review/next", { seat }));
  if (current) await ask("/review/leave", { seat });
  showQueue({ cases: [], waiting: status.waiting });
}

function showQueue({ cases: [first, ...coming], waiting }) {
  $("empty").hidden = Boolean(first);
  $("why-empty").textContent = !waiting ? "No case is waiting." : isAway() ? "Press a key or touch the page to go on." : "Other reviewers have the cases that wait.";
  $("current").hidden = !first;
  if (first && first.id !== current?.id) {
    const known = Object.entries(first.columns).map(([name, value]) => ` · ${name} ${value}`);
    $("name").replaceChildren(first.name, make("small", {}, ...known));
    showIn($("pictures"), picturesOf(first));
    $("note").value = "";
    $("choices").querySelectorAll("[aria-pressed]").forEach((button) => (button.ariaPressed = "false"));
    if ($("number")) Object.assign($("number"), { value: "" }).focus();
  }
  current = first;
  $("coming").hidden = !coming.length;
  if (listed !== (listed = coming.map((item) => item.id).join())) {
    const picture = (item) => picturesOf(item).slice(0, 1).map((src) => thumbnail(src, item.name, picturesOf(item)));
    $("queue").replaceChildren(...coming.map((item) => make("li", {}, ...picture(item), item.name)));
  }
}

function showLast() {
  $("last").hidden = !judged.length;
  $("revealed").replaceChildren(...judged.slice(-1).map((item) => card(item, true)));
}

// A key that is pressed before the next case has appeared is no verdict on it.
function once(work) {
  if ($("case").ariaBusy === "true") return;
  $("case").ariaBusy = "true";
  inTurn(work);
  inTurn(refresh).then(() => ($("case").ariaBusy = "false"));
}

function judge(given) {
  const item = current, reviewer = $("reviewer").value.trim(), note = $("note").value;
  if (!reviewer) {
    $("reviewer").focus();
    return say("Type your name first, and press Enter. Each verdict records who gave it.", true);
  }
  if (item) once(async () => {
    judged.push(await ask(`/review/cases/${item.id}/verdict`, { seat, reviewer, given, note }));
    showLast();
  });
}

function undo() {
  if (judged.length) once(async () => {
    await ask(`/review/cases/${judged.at(-1).id}/undo`, { seat, reviewer: judged.at(-1).reviewer });
    judged.pop();
    showLast();
  });
}

async function showView() {
  for (const name of views) $(name).hidden = name !== view();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view()}` ? "page" : null;
  await refresh();
  if (view() !== "decided") return;
  for (const [name, items] of Object.entries(await ask("/review/decided"))) $(name).replaceChildren(...items.map((item) => card(item)));
}

const control = (key, title, onclick) => (keys[key.toLowerCase()] = make("button", { onclick }, make("kbd", {}, key), ` ${title}`));
const buttons = form.choices.map(({ name, title, key }) => {
  const tick = () => (button.ariaPressed = String(button.ariaPressed !== "true"));
  const button = control(key, title, form.several ? tick : () => judge([name]));
  return Object.assign(button, { value: name, ariaPressed: form.several ? "false" : null });
});
const ticked = () => buttons.filter((button) => button.ariaPressed === "true").map((button) => button.value);
if (!buttons.length) {
  const number = make("input", { id: "number", inputMode: "decimal", placeholder: "The true value", ariaLabel: "The true value", autocomplete: "off" });
  buttons.push(number, control("Enter", "Give this value", () => judge([number.value])));
} else if (form.several) buttons.push(control("Enter", "These findings, and no others", () => judge(ticked())));
$("choices").append(...buttons);
$("cannot").onclick = () => judge(null);
$("undo").onclick = undo;
$("zoom").onclick = () => $("pictures").querySelectorAll("img").forEach((image) => zoom(image, image.scale > 1 ? 1 : 3));

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || view() !== "review" || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  if (event.target.matches("#reviewer, #note")) {
    if (key === "enter" || key === "escape") $("number") ? $("number").focus() : event.target.blur();
  } else if (key === "n" || Object.hasOwn(keys, key)) {
    event.preventDefault();
    key === "n" ? $("note").focus() : keys[key].click();
  }
});
// A button that kept the focus would give its verdict again on Enter.
addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

const addFiles = (files) => add([...files], form).catch((error) => say(error.message, true)).then(() => inTurn(showView));
$("add").onclick = () => $("files").click();
$("files").onchange = () => {
  addFiles($("files").files);
  $("files").value = "";
};
for (const name of ["dragover", "dragleave", "drop"]) {
  addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") addFiles(event.dataTransfer.files);
  });
}

$("reviewer").value = localStorage.reviewer ?? "";
$("reviewer").oninput = () => (localStorage.reviewer = $("reviewer").value);
for (const name of ["keydown", "pointerdown", "pointermove", "focus"]) {
  addEventListener(name, () => {
    if (isAway()) inTurn(refresh);
    activeAt = Date.now();
  });
}
addEventListener("hashchange", () => inTurn(showView));
addEventListener("pagehide", () => ask("/review/leave", { seat }));
setInterval(() => inTurn(refresh), 3000);
inTurn(showView);
