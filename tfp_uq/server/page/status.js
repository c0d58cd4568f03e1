import { $, make } from "./parts.js";

const percent = (share) => `${+(100 * share).toFixed(1)}%`;
const row = (tag, cells, className = "") => make("tr", { className }, ...cells.map((text) => make(tag, {}, text)));

export function showStatus(status, form) {
  const titled = (text) => form.choices.reduce((own, { name, title }) => own.replaceAll(`'${name}'`, () => `'${title}'`), text);
  Object.assign($("stopped"), { hidden: !status.stopped, textContent: titled(status.stopped?.text ?? "") });
  const tiles = {
    "The model's rule": status.stopped ? "Stopped" : "In use",
    Cases: status.cases.toLocaleString("en"),
    "Kept by the model": status.cases ? percent(status.kept / status.cases) : "–",
    "Waiting for a doctor": status.waiting.toLocaleString("en"),
  };
  $("tiles").replaceChildren(...Object.entries(tiles).map(([topic, text]) => make("div", {}, topic, make("b", {}, text))));
  const risks = status.risks.map((risk) => {
    const found = risk.cases ? `${risk.harmed} of ${risk.cases} (${percent(risk.harmed / risk.cases)})` : "No case yet";
    const unbroken = risk.harmed > risk.limit * risk.cases ? "Over, but within chance" : risk.cases ? "Within the promise" : "–";
    return row("td", [titled(risk.promise), found, risk.broken ? "Broken" : unbroken], risk.broken ? "broken" : "");
  });
  $("risks").replaceChildren(...(risks.length ? [row("th", ["Promised", "Found", "Live check"]), ...risks] : [row("td", ["This rule promises nothing."])]));
  $("audit").textContent = `${percent(status.audit)} of all cases are drawn at random, and only those count here. A kept one is mixed into the queue, and counts as kept once it is judged. Those that cannot be judged, ${status.cannot_be_judged} so far, never count against the promise.`;
  $("drift").textContent = status.drift.text.join(" ");
  $("promise").textContent = titled([status.promise, status.caveat].filter(Boolean).join(" "));
}
