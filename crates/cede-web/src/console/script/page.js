// What the other parts share. They are served as one script, which begins here.
"use strict";

// A page that takes longer than this counts as not answering, unless its caller is more patient.
const SLOWEST_ANSWER_MILLISECONDS = 30000;

const all = (root, selector) => [...root.querySelectorAll(selector)];

function note(className, role, text) {
  const element = Object.assign(document.createElement("p"), { className, textContent: text });
  element.setAttribute("role", role);
  return element;
}

// This page as the server would draw it now. Without `page`, `status` says why not.
async function redraw(milliseconds = SLOWEST_ANSWER_MILLISECONDS) {
  const answer = await fetch(location.href, { signal: AbortSignal.timeout(milliseconds) });
  const text = await answer.text();
  // A proxy may end a body early without an error, and half a page still parses.
  const isWhole = answer.ok && text.includes("</html>");
  return { status: answer.status, page: isWhole ? new DOMParser().parseFromString(text, "text/html") : null };
}
