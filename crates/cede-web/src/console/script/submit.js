// Sends forms to the API, and guards what is typed and not yet sent.

// How often a change is tried against newer versions of its object.
const ATTEMPTS = 5;
const UNANSWERED = "cede did not answer. Check whether the change was made, and try again.";
const SIGNED_OUT = "You are signed out, and nothing was changed. Sign in from another tab, and then try again here.";

// Whether a form has been taken, and its next page is on the way.
let isLeaving = false;
const isSubmitting = () => isLeaving || document.querySelector("form[aria-busy]") !== null;

// What holds `api` and `next`: the form, or the chosen option where it asks for a cluster.
function targetOf(form) {
  const choice = form.querySelector("select[data-target]");
  if (choice && !choice.selectedOptions[0].dataset.api) throw new Mistake("choose a cluster", choice);
  return (choice?.selectedOptions[0] ?? form).dataset;
}

// Returns what is wrong, which is nothing if the change was made.
async function send(form, api) {
  const [method, url] = api.split(" ");
  const headers = { "content-type": "application/json", "x-cede-console": "1" };
  for (let attempt = 1; ; attempt++) {
    const body = fieldsOf(form).length ? JSON.stringify(bodyOf(form, method)) : null;
    const answer = await fetch(url, { method, headers, body, signal: AbortSignal.timeout(SLOWEST_ANSWER_MILLISECONDS) });
    if (answer.ok) return [];
    if (answer.status === 401) return [new Mistake(SIGNED_OUT)];
    const refusal = mistakeOf(form, answer.status, await answer.json());
    const isBehind = answer.status === 409 && form.elements["metadata.resourceVersion"] && attempt < ATTEMPTS;
    const fresh = isBehind && [...((await redraw()).page?.forms ?? [])].find((one) => one.dataset.api === api);
    if (!fresh) return [refusal];
    const clashes = rebase(form, fresh);
    if (clashes.length) return clashes;
  }
}

function goOn(form, { api, next }, done) {
  const name = form.elements["metadata.name"]?.value.trim();
  // What is stored is no longer an edit, so a page that the browser brings back cannot send it again.
  fieldsOf(form).forEach((field) => setTexts(field, textOf(field), textOf(field)));
  isLeaving = true;
  done ??= api.startsWith("PATCH") ? "Changes saved." : "";
  if (done) sessionStorage.setItem("done", done);
  if (next) return location.assign(next.replace("{name}", encodeURIComponent(name)));
  // A reload keeps the scroll position, and the words of success are at the top.
  if (done) scrollTo(0, 0);
  location.reload();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  const { ask, done } = event.submitter?.dataset ?? {};
  if (form.ariaBusy || (ask && !confirm(ask))) return;
  clearAnswers(form);
  form.ariaBusy = "true";
  try {
    const target = targetOf(form);
    await checkNames(form);
    const mistakes = await send(form, target.api);
    // With nothing typed to lose, someone who is signed out goes on to sign in.
    if (!mistakes.length || (mistakes[0].message === SIGNED_OUT && !fieldsOf(form).length)) goOn(form, target, mistakes.length ? "" : done);
    else showMistakes(form, mistakes);
  } catch (fault) {
    showMistakes(form, [fault instanceof Mistake ? fault : new Mistake(UNANSWERED)]);
  } finally {
    form.ariaBusy = null;
  }
});

// A link that says Cancel gives up the edits, so it needs no warning.
document.addEventListener("click", (event) => event.target.closest("a[data-discards]")?.closest("form").reset());
document.addEventListener("input", () => all(document, "p.done").forEach((done) => done.remove()));
addEventListener("beforeunload", (event) => hasUnsavedEdits() && event.preventDefault());
// Back may bring a page from the browser's memory, with the values of long ago.
addEventListener("pageshow", (event) => event.persisted && !hasUnsavedEdits() && location.reload());

if (sessionStorage.getItem("done")) document.querySelector("main > header")?.after(note("done", "status", sessionStorage.getItem("done")));
sessionStorage.removeItem("done");
