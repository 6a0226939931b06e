// Reads the fields of a form: whether they were edited, and the JSON that they stand for.

const DECIMAL = /^-?\d{1,15}(\.\d+)?$/;

// What is wrong with the text of one field.
class Mistake extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

const partsOf = (text, separator) => text.split(separator).map((part) => part.trim()).filter(Boolean);
const linesOf = (text) => partsOf(text, "\n");

// Commas separate amounts too, where each part ends in one. A line with no amount is sent with an
// empty one, so that the API names it as wrong.
function amountsOf(text) {
  const split = (line) => (partsOf(line, /[,;]/).every((part) => /[:=\s][\d.]+$/.test(part)) ? partsOf(line, /[,;]/) : [line]);
  return linesOf(text).flatMap(split).map((one) => one.match(/^(.*?)\s*[:=\s]\s*([^:=\s]*)$/)?.slice(1) ?? [one, ""]);
}

function memberOf(text) {
  const [, kind, name] = text.match(/^(group|user)(?::\s*|\s+)(.+)$/i) ?? [text, "user", text];
  return { [kind.toLowerCase()]: name };
}

// Commas separate members too, but not in a stored name or in a directory's, such as cn=ml,ou=teams.
function membersOf(line, stored) {
  if (stored.includes(line)) return [line.startsWith("group ") ? memberOf(line) : { user: line }];
  if (line.includes("=")) return [memberOf(line)];
  const parts = partsOf(line, /[,;]/);
  const firstGroup = parts.findIndex((part) => memberOf(part).group);
  const unclear = parts.find((part, at) => firstGroup >= 0 && at > firstGroup && memberOf(part).user === part);
  if (unclear) throw new Mistake(`${unclear} could be a user or a group; put each on a line of its own`);
  const spaced = parts.find((part) => memberOf(part).user === part && /\s/.test(part));
  if (spaced) throw new Mistake(`${spaced} could be one user or several; put each on a line of its own, or write user ${spaced}`);
  return parts.map(memberOf);
}

const readers = {
  text: (text) => text,
  number: (text) => (DECIMAL.test(text) ? Number(text) : text),
  minutes: (text) => (!DECIMAL.test(text) ? text : text.includes(".") ? `${Math.round(text * 60)}s` : `${text}m`),
  list: (text) => partsOf(text, ","),
  time: (text) => `${text}${/T\d\d:\d\d$/.test(text) ? ":00" : ""}Z`,
  members: (text, before) => linesOf(text).flatMap((line) => membersOf(line, linesOf(before))),
  // To the API a bare number is bytes, and m is thousandths of one.
  bytes(text) {
    const amount = text.match(/^(\d*\.?\d+)m?$/)?.[1];
    if (amount > 0) throw new Mistake(`give a unit of memory, like ${amount}Gi or ${amount}Mi`);
    return readers.number(text);
  },
  amounts(text, before) {
    const amounts = amountsOf(text);
    const twice = amounts.find(([name], at) => amounts.findIndex(([other]) => other === name) < at);
    if (twice) throw new Mistake(`${twice[0]} is there twice; keep one line`);
    // A merge patch keeps a name unless it is sent as null.
    return Object.fromEntries([...amountsOf(before).map(([name]) => [name, null]), ...amounts.map(([name, amount]) => [name, readers.number(amount)])]);
  },
};

const fieldsOf = (form) => all(form, "[name]");
const isChoice = (field) => field.type === "checkbox" || Boolean(field.options);
const textOf = (field) => (field.type === "checkbox" ? (field.checked ? "on" : "off") : field.value);

// What the field held before the user touched it.
function drawnTextOf(field) {
  if (field.type === "checkbox") return field.defaultChecked ? "on" : "off";
  if (field.options) return ([...field.options].find((option) => option.defaultSelected) ?? field.options[0])?.value ?? "";
  // A field of one line drops the line breaks of what it is given.
  return field.type === "textarea" ? field.defaultValue : field.defaultValue.replace(/[\r\n]/g, "");
}

// Makes the field show `text`, as if it had been drawn with `drawn`.
function setTexts(field, drawn, text) {
  if (field.type === "checkbox") return Object.assign(field, { defaultChecked: drawn === "on", checked: text === "on" });
  if (field.options) [...field.options].forEach((option) => (option.defaultSelected = option.value === drawn));
  else field.defaultValue = drawn;
  field.value = text;
}

const isEdited = (field) => textOf(field) !== drawnTextOf(field);
const hasUnsavedEdits = () => all(document, "form[data-api] [name]").some(isEdited);

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.validity?.badInput) throw new Mistake("give both the date and the time", field);
  const text = field.value.trim();
  try {
    return text === "" ? null : readers[field.dataset.as ?? "text"](text, drawnTextOf(field));
  } catch (mistake) {
    throw Object.assign(mistake, { field });
  }
}

// A select or a switch always shows a choice, so it is stored with a new object, and with any edit
// of the fields that it belongs with. All else stays as it was written.
function isSent(field, method) {
  if (isEdited(field) || field.validity?.badInput || field.type === "hidden" || !field.name.includes(".")) return true;
  const group = field.closest("[data-together]");
  return isChoice(field) && (method === "POST" || (group !== null && fieldsOf(group).some(isEdited)));
}

function bodyOf(form, method) {
  const body = {};
  for (const field of fieldsOf(form).filter((field) => isSent(field, method))) {
    const keys = field.name.split(".");
    const last = keys.pop();
    const value = valueOf(field) ?? (keys.length ? null : "");
    if (value !== null || method === "PATCH") keys.reduce((parent, key) => (parent[key] ??= {}), body)[last] = value;
  }
  return body;
}
