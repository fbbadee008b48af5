// The report's data, and what the three views share. Text only ever enters the page as text nodes.
const report = JSON.parse(document.getElementById("report").textContent);
const PAGE = 200;
const byId = (id) => document.getElementById(id);

const modules = report.modules;
const root = modules[0];
modules.forEach((module, index) => {
  Object.assign(module, { index, end: index + 1, children: [], parent: modules[module.parent] });
  module.depth = module.parent ? module.parent.depth + 1 : 0;
  module.shortClass = (module.class ?? "").split(".").pop();
  module.label = module.parent ? module.name : module.shortClass || "(root)";
  module.parent?.children.push(module);
});
// Modules come parents first, so a subtree is the range from `index` to `end`.
for (const module of modules.slice(1).reverse()) {
  module.parent.end = Math.max(module.parent.end, module.end);
}
const contains = (outer, inner) => inner.index >= outer.index && inner.index < outer.end;

const ops = report.ops.map((row, index) => {
  const op = { index };
  report.op_fields.forEach((field, column) => { op[field] = row[column]; });
  op.module = modules[op.module];
  return op;
});

/** In integers and with halves to even, exactly as the rest of the page was written. */
function scaled(number, base, units) {
  const value = BigInt(number);
  let power = 0;
  let unit = 1n;
  for (; 2n * value >= 1999n * unit && power < units.length - 1; power++) unit *= BigInt(base);
  const digits = !power ? 0 : 200n * value < 1999n * unit ? 2 : 20n * value < 1999n * unit ? 1 : 0;
  const shifted = value * BigInt(10 ** digits);
  const rounded = shifted / unit + BigInt(2n * (shifted % unit) + ((shifted / unit) % 2n) > unit);
  return (Number(rounded) / 10 ** digits).toFixed(digits) + units[power];
}
const count = (value) => scaled(value, 1000, ["", " K", " M", " G", " T", " P", " E"]);
const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB", " PiB", " EiB"]);
const exact = (value) => value.toLocaleString("en-US");

const METRICS = [
  { key: "parameters", title: "Params", long: "Parameters", format: count, chart: true },
  { key: "tensor_bytes", title: "Weights", long: "Weights", format: bytes, chart: true },
  { key: "ops", title: "Ops", long: "Ops", format: exact },
  { key: "flops", title: "FLOPs", long: "FLOPs", format: count, chart: true },
  { key: "activation_bytes", title: "Activations", long: "Activations", format: bytes, chart: true },
  { key: "peak_bytes", title: "Peak", long: "Peak live memory", format: bytes },
  { key: "backward_flops", title: "Backward", long: "Backward FLOPs", format: count, chart: true },
  { key: "saved_bytes", title: "Held", long: "Held for backward", format: bytes, chart: true },
].filter((metric) => metric.key in root.total);

/** A star marks a figure that depends on a dynamic size. `costs` are a module's, or an op. */
const star = (costs, key) => (costs.dynamic || costs.size_dependent?.includes(key) ? "*" : "");
const classOf = (module) => module.shortClass || "module";
const pathOf = (module, name) => (module.path ? `${module.path}.${name}` : name);

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child || child === 0) node.append(child);
  return node;
}
const muted = (text) => element("span", { class: "muted" }, text);
/** A path that wraps after its dots, so that no part of it is ever cut off. */
const wrapped = (path) => path.split(/(?<=\.)/).flatMap((piece, index) => (index ? [element("wbr"), piece] : [piece]));
const link = (text, onclick) => element("button", { type: "button", class: "link", onclick }, text);

/** Give one element of a group the group's only tab stop, and the focus. */
function rove(group, target) {
  if (!target) return;
  for (const other of group.querySelectorAll('[tabindex="0"]')) other.tabIndex = -1;
  target.tabIndex = 0;
  target.focus();
}

let selected = root;
function select(module, op, replaces = false) {
  selected = module;
  while (!contains(zoomed, module)) zoomed = zoomed.parent;
  drawTree();
  drawIcicle();
  drawDetail(op);
  setAddress(op, replaces);
}
function reveal(module, op, replaces = false) {
  openPathTo(module);
  select(module, op, replaces);
  scrollTreeToSelection();
}

/** The address names the selection: `#module=layers.0&op=layers.0.add`, with `&n=1` for a second op of that name. */
const opsNamed = (name) => ops.filter((op) => op.name === name);
function setAddress(op, replaces = false) {
  const fields = new URLSearchParams(selected === root ? {} : { module: selected.path });
  if (op) fields.set("op", op.name);
  const position = op ? opsNamed(op.name).indexOf(op) : 0;
  if (position) fields.set("n", position);
  if (`${fields}` !== location.hash.slice(1)) history[replaces ? "replaceState" : "pushState"](null, "", `#${fields}`);
}
function followAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const op = opsNamed(fields.get("op"))[fields.get("n") ?? 0];
  const module = modules.find(({ path }) => path === fields.get("module")) ?? root;
  reveal(op && !contains(module, op.module) ? op.module : module, op, true);
}
addEventListener("hashchange", followAddress);

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
}
byId("theme").setAttribute("aria-pressed", matchMedia("(prefers-color-scheme: dark)").matches);
byId("theme").onclick = () => setTheme(byId("theme").getAttribute("aria-pressed") !== "true");
