// Joins a user's edits with what someone else has stored since the form was drawn.

// Fields that hold several items: the items by what tells them apart, and what goes between them.
const collections = {
  list: [(text) => readers.list(text).map((item) => [item, item]), ", "],
  members: [(text) => linesOf(text).map((line) => [JSON.stringify(memberOf(line)), line]), "\n"],
  amounts: [(text) => amountsOf(text).map(([name, amount]) => [name, `${name}: ${amount}`]), "\n"],
};

// Where both have changed one thing differently, the user's text stands and `clashes` is true.
function join(kind, drawn, mine, theirs) {
  if (mine === drawn) return { text: theirs };
  if (theirs === drawn || theirs === mine) return { text: mine };
  if (!collections[kind]) return { text: mine, clashes: true };
  const [itemsOf, separator] = collections[kind];
  const [before, own, other] = [drawn, mine, theirs].map((text) => new Map(itemsOf(text)));
  const keys = [...new Set([...other.keys(), ...own.keys()])];
  const items = keys.map((key) => join(null, before.get(key), own.get(key), other.get(key)));
  return { text: items.map(({ text }) => text).filter(Boolean).join(separator), clashes: items.some(({ clashes }) => clashes) };
}

// Moves the form onto `fresh`, its newer drawing, and returns the fields that both have changed.
function rebase(form, fresh) {
  const clashes = [];
  for (const field of fieldsOf(form)) {
    const twin = fieldsOf(fresh).find(({ name }) => name === field.name);
    if (!twin) continue;
    const theirs = drawnTextOf(twin);
    const joined = join(field.dataset.as, drawnTextOf(field), textOf(field), theirs);
    setTexts(field, theirs, joined.text);
    if (!joined.clashes) continue;
    const label = field.labels[0].querySelector("span") ?? field.labels[0];
    const shown = twin.selectedOptions?.[0].text ?? linesOf(theirs).join(", ");
    const change = shown ? `changed ${label.textContent} to “${shown}”` : `cleared ${label.textContent}`;
    clashes.push(new Mistake(`Someone else has ${change} since you opened this page. Nothing was saved. Save again to put yours in its place.`, field));
  }
  return clashes;
}
