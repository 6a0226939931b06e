// Sends forms to the API, keeps the page fresh, and shows times in the reader's zone.
"use strict";

const REFRESH_MILLISECONDS = 2000;
const DECIMAL = /^-?\d{1,15}(\.\d+)?$/;

const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

// A line with no amount is sent with an empty one, so that the API names it as wrong.
const amountsOf = (text) =>
  linesOf(text).map((line) => line.match(/^(.*?)\s*[:=\s]\s*([^:=\s]*)$/)?.slice(1) ?? [line, ""]);

const readers = {
  text: (text) => text,
  number: (text) => (DECIMAL.test(text) ? Number(text) : text),
  minutes: (text) => (!DECIMAL.test(text) ? text : text.includes(".") ? `${Math.round(text * 60)}s` : `${text}m`),
  list: (text) => text.split(",").map((item) => item.trim()).filter(Boolean),
  time: (text) => new Date(text).toISOString(),
  members: (text) => linesOf(text).map((line) => (line.startsWith("group ") ? { group: line.slice(6).trim() } : { user: line })),
  // A merge patch keeps a name unless it is sent as null.
  amounts: (text, before) =>
    Object.fromEntries([...amountsOf(before).map(([name]) => [name, null]), ...amountsOf(text).map(([name, amount]) => [name, readers.number(amount)])]),
};

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  const text = field.value.trim();
  return text === "" ? null : readers[field.dataset.as ?? "text"](text, field.defaultValue);
}

function isEdited(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return !field.selectedOptions[0].defaultSelected;
  return field.type === "hidden" || field.value !== field.defaultValue;
}

// Only what was edited is sent, so that every other setting stays as it was written.
function bodyOf(fields, method) {
  const body = {};
  for (const field of fields) {
    const keys = field.name.split(".");
    if (!isEdited(field) && keys.length > 1) continue;
    const last = keys.pop();
    const value = valueOf(field) ?? (keys.length ? null : "");
    if (value !== null || method === "PATCH") keys.reduce((parent, key) => (parent[key] ??= {}), body)[last] = value;
  }
  return body;
}

function note(className, role, text) {
  const element = Object.assign(document.createElement("p"), { className, textContent: text });
  element.setAttribute("role", role);
  return element;
}

function showFailure(form, fields, failure) {
  // A clash with another object names its field only in the message.
  failure.field ??= failure.message.match(/^(spec\.\S+): /)?.[1];
  const path = (failure.field ?? "").replace(/\[\d+\].*/, "");
  const field = fields.find(({ name, type }) => type !== "hidden" && (name === path || path.startsWith(`${name}.`) || failure.field?.endsWith(`].${name}`)));
  const within = path.startsWith(`${field?.name}.`) ? `${path.slice(field.name.length + 1)}: ` : "";
  const error = note("error", "alert", field ? failure.message.replace(`${failure.field}: `, () => within) : failure.message);
  if (!field) return form.append(error);
  error.id = `error-${field.name}`;
  field.closest(".field").append(error);
  field.setAttribute("aria-invalid", "true");
  field.setAttribute("aria-describedby", error.id);
  field.focus();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  const question = event.submitter?.dataset.ask;
  if (form.ariaBusy || (question && !confirm(question))) return;
  const [method, url] = form.dataset.api.split(" ");
  const fields = [...form.querySelectorAll("[name]")];
  form.querySelectorAll(".error").forEach((error) => error.remove());
  fields.forEach((field) => field.removeAttribute("aria-invalid"));
  const unfinished = fields.find((field) => field.validity.badInput);
  if (unfinished) return showFailure(form, fields, { field: unfinished.name, message: "give both the date and the time" });
  form.ariaBusy = "true";
  try {
    const body = bodyOf(fields, method);
    const headers = { "content-type": "application/json", "x-cede-console": "1" };
    const answer = await fetch(url, { method, headers, body: fields.length ? JSON.stringify(body) : null });
    if (!answer.ok) return showFailure(form, fields, await answer.json());
    if (method === "PATCH") sessionStorage.setItem("done", "Changes saved.");
    if (form.dataset.next) location.assign(form.dataset.next.replace("{name}", encodeURIComponent(body.metadata?.name)));
    else location.reload();
  } catch {
    showFailure(form, fields, { message: "cede did not answer. Check whether the change was made, and try again." });
  } finally {
    form.ariaBusy = null;
  }
});

function localise(root) {
  const format = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  root.querySelectorAll("time").forEach((time) => (time.textContent = format.format(new Date(time.dateTime))));
}

// Leaves alone a page in which the reader has opened something, selected text or has an error to read.
async function refresh(live) {
  const inUse = () => live.querySelector("details[open], form .error") || !getSelection().isCollapsed;
  if (!document.hidden && !inUse()) {
    const answer = await fetch(location.href).catch(() => null);
    if (answer?.status === 401) return location.reload();
    const page = answer?.ok && new DOMParser().parseFromString(await answer.text().catch(() => ""), "text/html");
    const fresh = page && page.getElementById("live");
    document.getElementById("offline").hidden = Boolean(fresh);
    if (fresh) localise(fresh);
    if (fresh && !inUse() && fresh.innerHTML !== live.innerHTML) {
      const stops = () => [...live.querySelectorAll("a, button, summary")];
      const focused = stops().indexOf(document.activeElement);
      const scrolled = [...live.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
      live.replaceChildren(...fresh.childNodes);
      live.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
      stops()[focused]?.focus({ preventScroll: true });
    }
  }
  setTimeout(refresh, REFRESH_MILLISECONDS, live);
}

localise(document);
if (sessionStorage.getItem("done")) document.querySelector("main header").after(note("done", "status", sessionStorage.getItem("done")));
sessionStorage.removeItem("done");
if (document.getElementById("live")) setTimeout(refresh, REFRESH_MILLISECONDS, document.getElementById("live"));
