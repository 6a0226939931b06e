// Makes a part of the page like its newer drawing, in place, so that the focus, a selection, open
// groups and scrolled boxes stay as the reader has them.

const ownKeyOf = (element) => element && (element.id || element.dataset.key || element.dataset.cluster || element.dataset.api || element.getAttribute("href"));

// What tells a node from its siblings, wherever it comes among them. Those that share it go in order.
function keyOf(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  let key = ownKeyOf(node);
  if (!key && node.matches("tr, li")) key = ownKeyOf(node.querySelector("[data-key], a[href], form[data-api]"));
  if (!key && node.matches("section")) key = node.querySelector("h2")?.textContent;
  return `${node.nodeName} ${key || node.getAttribute("class")}`;
}

const isInUse = (form) => form.ariaBusy || form.querySelector(".error") || fieldsOf(form).some(isEdited);

function patchAttributes(old, fresh) {
  const isReaders = (name) => (name === "open" && old.matches("details")) || (name === "tabindex" && old === document.activeElement);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (isReaders(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function patchNode(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) old.nodeValue = fresh.nodeValue;
  else if (!(old.matches("form") && isInUse(old))) {
    patchAttributes(old, fresh);
    patchChildren(old, fresh);
  }
}

function patchChildren(old, fresh) {
  const spare = new Map();
  for (const child of old.childNodes) {
    const key = keyOf(child);
    (spare.get(key) ?? spare.set(key, []).get(key)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const twin = spare.get(keyOf(child))?.shift();
    if (twin) patchNode(twin, child);
    return twin ?? child;
  });
  [...spare.values()].flat().forEach((child) => child.remove());
  let place = old.firstChild;
  for (const child of wanted) {
    if (child === place) place = place.nextSibling;
    else old.insertBefore(child, place);
  }
}

// What names a control anywhere in the page: its own key, or that of its group or its form.
function identityOf(control) {
  const key = ownKeyOf(control) || ownKeyOf(control.closest("details, form"));
  return key && `${control.nodeName} ${control.name ?? ""} ${key}`;
}

// The focus follows its control to wherever that has moved. If it is gone, the focus goes to what held
// it, and never to the control that has taken its place.
function refocus(live, control, holders) {
  const identity = identityOf(control);
  const holder = holders.find((one) => one.isConnected);
  const isTwin = (other) => identity && identityOf(other) === identity;
  const twin = control.isConnected ? control : [holder, live].flatMap((root) => all(root, control.localName)).find(isTwin);
  twin?.focus({ preventScroll: true });
  if (document.activeElement === twin) return;
  if (holder.tabIndex < 0) holder.tabIndex = -1;
  holder.focus({ preventScroll: true });
}

function patch(live, fresh) {
  const [focused, holders] = [document.activeElement, []];
  for (let holder = focused?.parentElement; live.contains(holder); holder = holder.parentElement) holders.push(holder);
  const groups = () => all(live, "details").filter(ownKeyOf);
  const wasOpen = new Map(groups().map((group) => [ownKeyOf(group), group.open]));
  const known = new Set(groups());
  patchChildren(live, fresh);
  // A group that has moved to another parent is a new element.
  for (const group of groups()) if (!known.has(group)) group.open = wasOpen.get(ownKeyOf(group)) ?? group.open;
  if (holders.length && document.activeElement !== focused) refocus(live, focused, holders);
}
