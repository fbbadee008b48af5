// The module tree, and the search results that take its place.
const treeBody = byId("tree").tBodies[0];
const expanded = new Set([root]);
const shownChildren = new Map();
let sorting = null;
let query = "";
let shownMatches = PAGE;
let treeItems = [];
let bestMatch = 0;

/** Open whole levels below a module while they fit in so many rows. */
function expandBelow(module, rows) {
  for (let level = [module]; level.length && rows > 0; ) {
    const below = level.flatMap((parent) => parent.children.slice(0, PAGE));
    rows -= below.length;
    if (rows >= 0 || level[0] === module) level.forEach((parent) => expanded.add(parent));
    level = below;
  }
}
expandBelow(root, 40);

function sorted(items, costs = (module) => module.total) {
  if (!sorting) return items;
  const { key, sign } = sorting;
  return [...items].sort((a, b) => sign * ((costs(a)[key] ?? 0) - (costs(b)[key] ?? 0)));
}

function openPathTo(module) {
  for (let child = module; child.parent; child = child.parent) {
    expanded.add(child.parent);
    const needed = sorted(child.parent.children).indexOf(child) + 1;
    if (needed > (shownChildren.get(child.parent) ?? PAGE)) shownChildren.set(child.parent, needed);
  }
}

function visibleModules(module, items = []) {
  const tie = module.tensors.some((tensor) => tensor.tied_to) ? " (tied)" : "";
  const kind = (module.parent ? module.shortClass : "") + tie;
  items.push({ module, label: module.label, kind, depth: module.depth, costs: module.total });
  if (!expanded.has(module)) return items;
  const shown = shownChildren.get(module) ?? PAGE;
  for (const child of sorted(module.children).slice(0, shown)) visibleModules(child, items);
  if (module.children.length > shown) {
    const more = () => shownChildren.set(module, shown + 5 * PAGE);
    items.push(moreItem(module.children.length - shown, module.depth + 1, more));
  }
  return items;
}

const moreItem = (left, depth, more) => ({ kind: `Show more (${exact(left)} left)`, depth, more, costs: {} });

function searchResults() {
  const words = query.toLowerCase().split(/\s+/);
  const found = [];
  const consider = (label, kind, module, costs, op) => {
    const text = `${label} ${kind}`.toLowerCase();
    if (words.every((word) => text.includes(word))) found.push({ label, kind, module, costs, op, depth: 0 });
  };
  for (const module of modules) consider(module.path || module.label, classOf(module), module, module.total);
  for (const op of ops) consider(op.name, op.kind, op.module, op, op);
  for (const module of modules) {
    for (const tensor of module.tensors) {
      const kind = tensor.kind + (tensor.tied_to ? " (tied)" : "");
      consider(pathOf(module, tensor.name), kind, module, { tensor_bytes: tensor.bytes });
    }
  }
  byId("matches").textContent = `${exact(found.length)} found`;
  const ordered = sorted(found, (item) => item.costs);
  // Enter takes the very name that was typed, or else one that ends with it, wherever the sorting has put it.
  const typed = query.toLowerCase();
  const best = found.find(({ label }) => label === query) ?? found.find(({ label }) => label.toLowerCase() === typed)
    ?? found.find(({ label }) => label.toLowerCase().endsWith(`.${typed}`));
  bestMatch = Math.max(0, ordered.indexOf(best));
  const items = ordered.slice(0, shownMatches);
  if (found.length > shownMatches) {
    items.push(moreItem(found.length - shownMatches, 0, () => { shownMatches += 5 * PAGE; }));
  }
  return items;
}

function treeRow(item) {
  const branches = !query && item.module?.children.length;
  const name = element(
    "td", { style: `--depth: ${item.depth}`, title: item.module?.path },
    element("span", { class: "twisty" }), wrapped(item.label ?? ""), " ", muted(item.kind),
  );
  const figures = METRICS.map(({ key, format }) => {
    const value = item.costs[key];
    if (!value) return element("td", { class: `number ${key}` });
    const style = `--share: ${Math.min(1, value / root.total[key]).toFixed(3)}`;
    return element("td", { class: `number ${key}`, style, title: exact(value) }, format(value) + star(item.costs, key));
  });
  return element("tr", {
    tabindex: -1,
    "aria-level": item.depth + 1,
    "aria-expanded": branches ? expanded.has(item.module) : undefined,
    "aria-selected": !query && item.module === selected,
  }, name, figures);
}

let drawnTree = null;
/** Rebuild the rows if they changed; a mere change of selection only moves the highlight. */
function drawTree() {
  const state = query ? `${query} ${shownMatches} ${JSON.stringify(sorting)}` : null;
  if (state !== null && state === drawnTree) return;
  const items = query ? searchResults() : visibleModules(root);
  const same = !query && drawnTree === null && items.length === treeItems.length
    && items.every((item, i) => item.module === treeItems[i].module);
  drawnTree = state;
  byId("tree").classList.toggle("searching", Boolean(query));
  treeItems = items;
  if (!same) {
    treeBody.replaceChildren();
    for (const item of items) treeBody.append(treeRow(item));
  }
  const current = query ? -1 : items.findIndex((item) => item.module === selected);
  highlightRow(treeBody.rows[current]);
}

function highlightRow(row) {
  for (const other of treeBody.querySelectorAll('[aria-selected="true"], [tabindex="0"]')) {
    other.setAttribute("aria-selected", false);
    other.tabIndex = -1;
  }
  row?.setAttribute("aria-selected", true);
  if (treeBody.rows.length) (row ?? treeBody.rows[0]).tabIndex = 0;
}

function scrollTreeToSelection() {
  const row = treeBody.querySelector('[aria-selected="true"]');
  const pane = byId("tree").parentElement;
  if (row && (row.offsetTop < pane.scrollTop + 30 || row.offsetTop > pane.scrollTop + pane.clientHeight - 30)) {
    pane.scrollTop = row.offsetTop - pane.clientHeight / 3;
  }
}

let wasStepping = false;
/** A run of steps with the arrow keys is one entry in the history. */
function activateRow(index, toggle, isStep = false) {
  const item = treeItems[index];
  if (!item) return;
  if (item.more) {
    item.more();
    drawTree();
  } else {
    if (toggle && !query && !expanded.delete(item.module)) expanded.add(item.module);
    select(item.module, item.op, isStep && wasStepping === location.hash);
    wasStepping = isStep && location.hash;
    highlightRow(treeBody.rows[index]);
  }
  rove(treeBody, treeBody.rows[index]);
}

treeBody.onclick = (event) => {
  const row = event.target.closest("tr");
  if (!row) return;
  const { module } = treeItems[row.sectionRowIndex];
  const toggle = event.target.matches(".twisty") || module === selected || !expanded.has(module);
  activateRow(row.sectionRowIndex, toggle);
};

treeBody.onkeydown = (event) => {
  const row = event.target.closest("tr");
  const index = row.sectionRowIndex;
  const open = row.getAttribute("aria-expanded");
  const moveTo = (target) => (
    treeItems[target]?.more ? rove(treeBody, treeBody.rows[target]) : activateRow(target, false, true));
  const parent = () => treeItems.findLastIndex((item, i) => i < index && item.depth < treeItems[index].depth);
  const action = {
    ArrowDown: () => moveTo(index + 1),
    ArrowUp: () => moveTo(index - 1),
    Home: () => moveTo(0),
    End: () => moveTo(treeItems.length - 1),
    ArrowRight: () => (open === "false" ? activateRow(index, true) : open && moveTo(index + 1)),
    ArrowLeft: () => (open === "true" ? activateRow(index, true) : moveTo(parent())),
    Enter: () => activateRow(index, true),
    " ": () => activateRow(index, true),
  }[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
};

function sortBy(key, header) {
  // Largest first, then smallest first, then the model's own order.
  const again = sorting?.key === key;
  sorting = !key || (again && sorting.sign > 0) ? null : { key, sign: again ? 1 : -1 };
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  if (sorting) header.setAttribute("aria-sort", sorting.sign < 0 ? "descending" : "ascending");
  drawTree();
}

byId("tree").tHead.append(element("tr", {}, [{ title: "Module" }, ...METRICS].map(({ key, title, long }) => {
  const header = element("th", { class: key && `number ${key}` });
  const hint = key ? `Sort by ${long}` : "Restore the model's order";
  header.append(element("button", { type: "button", title: hint, onclick: () => sortBy(key, header) }, title));
  return header;
})));

byId("search").oninput = () => {
  query = byId("search").value.trim();
  shownMatches = PAGE;
  byId("matches").textContent = "";
  if (query) drawTree();
  else {
    openPathTo(selected);
    drawTree();
    scrollTreeToSelection();
  }
};
byId("search").onkeydown = (event) => {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  const row = !query ? treeItems.findIndex((item) => item.module === selected) : event.key === "Enter" ? bestMatch : 0;
  shownMatches = Math.max(shownMatches, row + 1);
  drawTree();
  activateRow(Math.max(0, row));
};
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && query) {
    const isTyping = event.target === byId("search");
    byId("search").value = "";
    byId("search").oninput();
    if (!isTyping) rove(treeBody, treeBody.querySelector('[aria-selected="true"]'));
  } else if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").select();
  }
});
byId("expand").onclick = () => {
  expandBelow(selected, 5 * PAGE);
  drawTree();
};
byId("collapse").onclick = () => {
  expanded.clear();
  expanded.add(root);
  drawTree();
};
