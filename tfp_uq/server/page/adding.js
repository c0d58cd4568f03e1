// Files that are dropped on the page, or chosen.
import { $, ask, counted, make, say } from "./parts.js";

const AT_ONCE = 32, BYTES_AT_ONCE = 30e6;

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. If it is a folder, drop the files in it.`));
    reader.readAsDataURL(file);
  });
}

// Resolves to what the study needs to know of these files, or to null if the doctor gives up.
function columnsFor(files, form) {
  if (form.columns.length < 2) return {};
  $("adding-title").textContent = `What is known of ${files.length > 1 ? `these ${files.length} files` : files[0].name}?`;
  $("columns").replaceChildren(...form.columns.map((name) => make("label", {}, name, make("input", { name }))));
  $("adding").returnValue = "";
  $("adding").showModal();
  return new Promise((resolve) => {
    $("adding").onclose = () => resolve($("adding").returnValue === "add" ? Object.fromEntries(new FormData($("adding").firstElementChild)) : null);
  });
}

export async function add(files, form) {
  const columns = files.length ? await columnsFor(files, form) : null;
  if (!columns) return;
  let added = 0, unreadable = 0;
  try {
    while (files.length) {
      say(`Adding ${counted(files.length, "file")}…`);
      let bytes = 0;
      const end = form.together ? -1 : files.findIndex((file, at) => (bytes += file.size) > BYTES_AT_ONCE || at === AT_ONCE);
      const some = files.splice(0, end < 0 ? files.length : Math.max(end, 1));
      const instances = await Promise.all(some.map(async (file) => ({ ...columns, file: file.name, b64: await encoded(file) })));
      const reply = await ask("/review/cases", { instances });
      added += reply.added;
      unreadable += reply.unreadable;
    }
  } catch (error) {
    throw new Error(`${error.message} Before that, ${counted(added, "case")} had been added.`);
  }
  const failed = unreadable ? ` The model could not read ${unreadable}.` : "";
  say(`Added ${counted(added, "case")}.${failed} Those that need no doctor are under Decided.`, unreadable > 0);
}
