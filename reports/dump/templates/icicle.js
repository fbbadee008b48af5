// The icicle chart: one row for each level of the tree, each cell as wide as its share of a metric.
const icicle = byId("icicle");
const CHART_METRICS = METRICS.filter((metric) => metric.chart);
const ROW_HEIGHT = 23;
const MAX_ROWS = 8;
const SERIES = 6;
const MIN_CELL_PIXELS = 2;
let metric = ["flops", "parameters", "tensor_bytes"]
  .map((key) => CHART_METRICS.find((candidate) => candidate.key === key && root.total[key]))
  .find(Boolean) ?? CHART_METRICS[0];
let zoomed = root;
let cells = [];
let drawnChart = null;

/** The classes that spend most of the metric themselves get a colour each. */
function classColours() {
  const sums = new Map();
  for (const module of modules) {
    const own = module.own[metric.key];
    if (own) sums.set(classOf(module), (sums.get(classOf(module)) ?? 0) + own);
  }
  const ranked = [...sums].sort((a, b) => b[1] - a[1]).slice(0, SERIES);
  return new Map(ranked.map(([name], rank) => [name, `var(--series-${rank})`]));
}

/** What a module spends outside its children: its tensors, or its ops as one cell. */
function ownParts(module) {
  const part = (label, value) => ({ module, label, value, own: true });
  if (metric.key === "tensor_bytes") return module.tensors.map((tensor) => part(tensor.name, tensor.bytes));
  return [part(metric.key === "parameters" ? "own parameters" : "own ops", module.own[metric.key])];
}

/** A module that only wraps one child shares that child's row. */
function innermost(module) {
  const children = module.children.filter((child) => child.total[metric.key]);
  return children.length === 1 && !module.own[metric.key] && module !== zoomed ? innermost(children[0]) : module;
}

function layOut(cell, left, width, row, pixels) {
  const module = cell.own ? cell.module : innermost(cell.module);
  cells.push(Object.assign(cell, { inner: module, left, width, row }));
  if (cell.own || row + 1 === MAX_ROWS) return;
  const parts = module.children.map((child) => ({ module: child, label: child.label, value: child.total[metric.key] }))
    .concat(module.children.length || module === zoomed ? ownParts(module) : []);
  // Tied weights count once in the parent, so the children can add up to more.
  const whole = Math.max(cell.value, parts.reduce((sum, part) => sum + part.value, 0));
  let crowd = null;
  const flush = (end) => {
    if (crowd?.count > 1 && (end - crowd.left) * pixels >= MIN_CELL_PIXELS) {
      cells.push({ ...crowd, label: `${exact(crowd.count)} small parts`, width: end - crowd.left });
    }
    crowd = null;
  };
  for (const part of parts.filter((candidate) => candidate.value)) {
    const share = (width * part.value) / whole;
    if (share * pixels >= MIN_CELL_PIXELS) {
      flush(left);
      layOut(part, left, share, row + 1, pixels);
    } else {
      crowd ??= { module, inner: module, own: true, left, row: row + 1, value: 0, count: 0 };
      crowd.value += part.value;
      crowd.count++;
    }
    left += share;
  }
  flush(left);
}

function cellButton(cell, colours, pixels) {
  const { module, inner, label, value } = cell;
  const leaf = (cell.own && !cell.count) || !inner.children.length;
  const share = ((100 * value) / root.total[metric.key]).toFixed(1);
  const figure = metric.format(value) + star(module.total, metric.key);
  const place = module.path || module.label;
  const title = `${cell.own ? `${place}: ${label}` : `${place} ${module.shortClass}`}\n${figure}, ${share}%`;
  const style = `left: ${100 * cell.left}%; width: ${100 * cell.width}%; top: ${cell.row * ROW_HEIGHT}px; `
    + `background: ${(leaf && colours.get(classOf(inner))) || "var(--neutral)"}`;
  const room = cell.width * pixels;
  const fits = (text) => 6.5 * text.length + 8 < room;
  const names = cell.own || !/^\d+$/.test(label) ? [label] : [`${label} ${module.shortClass}`, label];
  const name = names.find((each) => fits(`${each} · ${figure}`)) ?? label;
  return element(
    "button",
    { type: "button", tabindex: cell.row ? -1 : 0, title, "aria-label": title, style,
      onclick: () => reveal(module), ondblclick: () => zoomTo(module) },
    (room > 36 || fits(name)) && name,
    fits(`${name} · ${figure}`) && element("small", {}, ` · ${figure}`),
  );
}

function drawIcicle() {
  const pixels = icicle.clientWidth;
  const state = `${metric.key} ${zoomed.index} ${pixels}`;
  if (state !== drawnChart) {
    drawnChart = state;
    const colours = classColours();
    const value = zoomed.total[metric.key];
    cells = [];
    if (value) layOut({ module: zoomed, label: zoomed.path || zoomed.label, value }, 0, 1, 0, pixels);
    cells.sort((a, b) => a.row - b.row || a.left - b.left);
    icicle.replaceChildren(...cells.map((cell) => cellButton(cell, colours, pixels)));
    if (!value) icicle.append(muted(`Nothing to draw: no ${metric.long} here.`));
    icicle.style.height = `${((cells.at(-1)?.row ?? 0) + 1) * ROW_HEIGHT}px`;
    byId("legend").replaceChildren(...[...colours].map(([name, colour]) => (
      element("span", {}, element("i", { style: `background: ${colour}` }), name))));
    CHART_METRICS.forEach((other, i) => byId("metrics").children[i].setAttribute("aria-pressed", other === metric));
    // A narrow window has room for one column of the tree: the chart's.
    byId("narrow-column").textContent = `@media (max-width: 700px) { #tree .number:not(.${metric.key}) { display: none; } }`;
  }
  cells.forEach(({ module, inner, own }, i) => icicle.children[i].setAttribute(
    "aria-current", !own && contains(module, selected) && contains(selected, inner)));
  byId("zoom-in").disabled = selected === zoomed;
  byId("zoom-out").disabled = zoomed === root;
}

function zoomTo(module) {
  zoomed = module;
  drawIcicle();
  icicle.firstElementChild.focus();
}

icicle.onkeydown = (event) => {
  const index = [...icicle.children].indexOf(event.target);
  const { row, left, width } = cells[index];
  const overlapping = (target) => cells.findIndex((cell) => (
    cell.row === target && cell.left + cell.width > left + 1e-9 && cell.left < left + width - 1e-9));
  const target = {
    ArrowLeft: index - 1, ArrowRight: index + 1, ArrowUp: overlapping(row - 1), ArrowDown: overlapping(row + 1),
  }[event.key];
  if (target === undefined) return;
  event.preventDefault();
  rove(icicle, icicle.children[target]);
};

byId("metrics").append(...CHART_METRICS.map((each) => (
  element("button", { type: "button", onclick: () => { metric = each; drawIcicle(); } }, each.long))));
byId("zoom-in").onclick = () => zoomTo(selected);
byId("zoom-out").onclick = () => zoomTo(zoomed.parent);
addEventListener("resize", drawIcicle);
