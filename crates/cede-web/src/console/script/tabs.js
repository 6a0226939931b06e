// The tabs of one form. Each has its own address, and switching keeps what was typed.

function showTab(name) {
  for (const panel of all(document, "[data-panel]")) panel.hidden = panel.dataset.panel !== name;
  for (const tab of all(document, "a[data-tab]")) {
    tab.ariaCurrent = tab.dataset.tab === name ? "page" : null;
    if (tab.ariaCurrent) history.replaceState(null, "", tab.href);
  }
}

document.addEventListener("click", (event) => {
  const tab = event.target.closest("a[data-tab]");
  if (!tab || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  showTab(tab.dataset.tab);
});
