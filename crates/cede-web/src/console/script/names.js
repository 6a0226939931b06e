// Checks typed names against a list of the API. The API itself takes names that are yet to exist.

// `null` for a user who may not read the list, whose change then goes ahead unchecked.
async function namesAt(route) {
  const [names, url] = [[], new URL(route, location.href)];
  for (;;) {
    const answer = await fetch(url, { signal: AbortSignal.timeout(SLOWEST_ANSWER_MILLISECONDS) });
    if (answer.status === 403) return null;
    if (!answer.ok) throw new Mistake("the name cannot be checked just now; try again");
    const { items, next } = await answer.json();
    names.push(...items.map((item) => item.workload ?? item.metadata?.name ?? item.name));
    if (!next) return names;
    url.searchParams.set("after", next);
  }
}

async function checkNames(form) {
  for (const check of all(form, "[data-among]")) {
    const [field] = fieldsOf(check);
    if (!isEdited(field) || check.querySelector("[data-waives]:checked")) continue;
    const stored = readers.list(drawnTextOf(field));
    for (const name of [valueOf(field) ?? []].flat().filter((name) => !stored.includes(name))) {
      const known = await namesAt(check.dataset.among.replace("{name}", encodeURIComponent(name)));
      // An array is known by its jobs, whose ids are its own with an index.
      const isIt = (other) => other === name || other.startsWith(`${name}:`);
      if (known && !known.some(isIt)) throw new Mistake(check.dataset.unknown.replace("{name}", () => name), field);
    }
  }
}
