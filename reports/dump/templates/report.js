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

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= 999.5 && unit < units.length - 1; unit++) value /= base;
  return (unit ? value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0) : value) + units[unit];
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
].filter((metric) => metric.key in root.total);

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
const link = (text, onclick) => element("button", { type: "button", class: "link", onclick }, text);

/** Give one element of a group the group's only tab stop, and the focus. */
function rove(group, target) {
  if (!target) return;
  for (const other of group.querySelectorAll('[tabindex="0"]')) other.tabIndex = -1;
  target.tabIndex = 0;
  target.focus();
}

let selected = root;
function select(module, op) {
  selected = module;
  drawTree();
  drawIcicle();
  drawDetail(op);
}
function reveal(module, op) {
  openPathTo(module);
  select(module, op);
  scrollTreeToSelection();
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  byId("theme").setAttribute("aria-pressed", dark);
}
byId("theme").setAttribute("aria-pressed", matchMedia("(prefers-color-scheme: dark)").matches);
byId("theme").onclick = () => setTheme(byId("theme").getAttribute("aria-pressed") !== "true");
