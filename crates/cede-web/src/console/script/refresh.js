// Keeps the live part of a page fresh, and says so whenever it is not.

const REFRESH_MILLISECONDS = 2000;
// A refresh that takes longer than this leaves the page stale, though it may still arrive.
const LATE_MILLISECONDS = 4000;
// When a refresh is given up. That doubles each time, so that a slow page still gets through.
const [LEAST_PATIENCE_MILLISECONDS, MOST_PATIENCE_MILLISECONDS] = [8000, 64000];
// Answers that are about the reader or the address, and no outage. Each has a page that explains it.
const REFUSALS = {
  400: "This address is no longer valid.",
  401: "You are signed out.",
  403: "You may no longer see it.",
  404: "What it shows no longer exists.",
};

function showStale(why = "cede does not answer, and the page keeps trying.") {
  const notice = document.getElementById("offline");
  const cause = notice.querySelector("span");
  if (cause.textContent !== why) cause.textContent = why;
  notice.hidden = false;
}

async function refreshOnce(live, patience) {
  const { status, page } = await redraw(patience);
  // A reload would cut short the form that has just deleted what the page shows.
  if (REFUSALS[status] && !hasUnsavedEdits() && !isSubmitting()) return location.reload();
  if (!page) return showStale(REFUSALS[status]);
  patch(live, page.getElementById("live"));
  const notice = document.getElementById("offline");
  notice.hidden = true;
  notice.querySelector("time").replaceWith(page.querySelector("#offline time"));
}

async function keepFresh(live) {
  for (let patience = LEAST_PATIENCE_MILLISECONDS; ; ) {
    await new Promise((wake) => setTimeout(wake, REFRESH_MILLISECONDS));
    if (document.hidden) continue;
    const late = setTimeout(showStale, LATE_MILLISECONDS);
    try {
      await refreshOnce(live, patience);
    } catch (fault) {
      if (["TimeoutError", "AbortError"].includes(fault.name)) patience = Math.min(2 * patience, MOST_PATIENCE_MILLISECONDS);
      showStale();
    }
    clearTimeout(late);
  }
}

if (document.getElementById("live")) keepFresh(document.getElementById("live"));
