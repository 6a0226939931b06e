// Shows what is wrong: beside its field, in view, and with nothing left of an earlier answer.

function clearAnswers(form) {
  [...all(document, "p.done"), ...all(form, ".error")].forEach((answer) => answer.remove());
  for (const field of all(form, "[aria-invalid]")) ["aria-invalid", "aria-describedby"].forEach((name) => field.removeAttribute(name));
}

function reveal(element) {
  const panel = element.closest("[data-panel]");
  if (panel) showTab(panel.dataset.panel);
  element.closest("details")?.setAttribute("open", "");
  element.focus({ preventScroll: true });
  (element.closest(".field") ?? element).scrollIntoView({ block: "center" });
}

// The first gets the focus. One without a field is about the whole form.
function showMistakes(form, mistakes) {
  const marked = mistakes.map(({ field, message }, index) => {
    const error = note("error", "alert", message);
    if (!field) return form.appendChild(Object.assign(error, { tabIndex: -1 }));
    error.id = `error-${[...document.forms].indexOf(form)}-${index}`;
    (field.closest(".field") ?? form).append(error);
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", error.id);
    return field;
  });
  reveal(marked[0]);
}

// The API's refusal, with the field that it is about.
function mistakeOf(form, status, failure) {
  // A clash with another object names its field only in the message.
  const named = failure.field ?? failure.message.match(/^(spec\.\S+): /)?.[1] ?? "";
  const path = named.replace(/\[\d+\].*/, "");
  const fields = fieldsOf(form).filter(({ type }) => type !== "hidden");
  const field = fields.find(({ name }) => name === path || path.startsWith(`${name}.`) || named.endsWith(`].${name}`));
  if (field) {
    const within = path.startsWith(`${field.name}.`) ? `${path.slice(field.name.length + 1)}: ` : "";
    return new Mistake(failure.message.replace(`${named}: `, () => within), field);
  }
  const beneath = fields.filter(({ name }) => name.startsWith(`${path}.`)).find(isEdited);
  return new Mistake(failure.message, beneath ?? (status === 422 ? form.querySelector("[data-blamed] [name]") : null));
}

// The server draws a filter's error after the form, and names its field.
for (const error of all(document, "form.filters + .error[data-field]")) {
  const form = error.previousElementSibling;
  const field = fieldsOf(form).find(({ name, type }) => name === error.dataset.field && type !== "hidden");
  if (!field) continue;
  error.remove();
  showMistakes(form, [new Mistake(error.textContent.replace(`${field.name}: `, ""), field)]);
}
