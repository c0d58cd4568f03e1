// Requests and elements. Text enters the page only as text nodes, so a name or a note can never be markup.

export const $ = (id) => document.getElementById(id);

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export async function ask(path, body) {
  const sending = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), keepalive: path.endsWith("leave") };
  const reply = await fetch(path, body && sending).catch(() => {
    throw new Error("The service does not answer. Verdicts that it confirmed are safe.");
  });
  const content = await reply.json().catch(() => ({ error: reply.statusText }));
  if (!reply.ok) throw new Error(content.error);
  return content;
}

let fading;
export function say(text, isAlarm = false) {
  Object.assign($("message"), { textContent: text, hidden: !text, className: isAlarm ? "alarm" : "" });
  clearTimeout(fading);
  fading = setTimeout(say, 6000, "");
}

export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const picturesOf = (item) => Array.from({ length: item.pictures }, (_, at) => `/review/cases/${item.id}/pictures/${at}`);

export function zoom(image, scale) {
  image.scale = Math.min(Math.max(scale, 1), 16);
  image.style.transform = `scale(${image.scale})`;
  image.classList.toggle("zoomed", image.scale > 1);
}

// A zoomed picture follows the pointer.
export function showIn(viewer, sources) {
  const framed = sources.map((src) => {
    const image = make("img", { src, alt: "The case", scale: 1, draggable: false, loading: "lazy" });
    const frame = make("div", {}, image);
    frame.onpointermove = frame.onpointerdown = (event) => {
      const box = frame.getBoundingClientRect();
      image.style.transformOrigin = `${event.clientX - box.left}px ${event.clientY - box.top}px`;
    };
    frame.onclick = () => zoom(image, image.scale > 1 ? 1 : 3);
    frame.onwheel = (event) => {
      if (sources.length > 1 && image.scale === 1) return;
      event.preventDefault();
      zoom(image, image.scale * 1.002 ** -event.deltaY);
    };
    return frame;
  });
  viewer.replaceChildren(...(framed.length ? framed : [make("p", {}, "This case has no picture. Look it up by its name.")]));
}

export function thumbnail(src, alt, sources = [src]) {
  const open = () => {
    showIn($("large").firstChild, sources);
    $("large").showModal();
  };
  return make("img", { src, alt, title: alt, onclick: open, onerror: (event) => event.target.remove() });
}

// A map takes the model a while, the first most. So they are asked for in turn, and not for a case that was left behind.
let mapping = Promise.resolve();
function heatMap(src, isWanted) {
  const load = (done) => {
    if (!button.isConnected) return done();
    const image = thumbnail(src.replace("pictures", "heat"), "Heat map: bright where the model found its evidence");
    image.decode().then(() => button.replaceWith(image), () => button.remove()).then(done);
  };
  const show = () => {
    Object.assign(button, { disabled: true, textContent: "Making its heat map…" });
    mapping = mapping.then(() => new Promise((done) => setTimeout(load, 200, done)));
  };
  const button = make("button", { onclick: show }, "Heat map");
  if (isWanted) show();
  return button;
}

export function card(item, withHeat) {
  const facts = { Verdict: item.verdict, By: item.given && `${item.reviewer}, ${new Date(item.given).toLocaleString()}`, Note: item.note };
  const answer = Object.entries(item.answer).map(([topic, text]) => [`Model: ${topic.toLowerCase()}`, text]);
  const rows = [...Object.entries(facts), ...answer].filter(([, text]) => text);
  const pictures = picturesOf(item).slice(0, 4).flatMap((src) => [thumbnail(src, "The case"), ...(item.given ? [heatMap(src, withHeat)] : [])]);
  const list = make("dl", {}, ...rows.flatMap(([topic, text]) => [make("dt", {}, topic), make("dd", {}, text)]));
  return make("article", {}, make("b", {}, item.name), make("div", { className: "strip" }, ...pictures), list, make("p", {}, item.why));
}
