// The selected module: its figures, ops, tensors, attributes and code.
const detail = byId("detail");
const closedParts = new Set();

/** `tensor<2x?xf32>` as `2×? f32`. */
function shortType(type) {
  const match = /^tensor<((?:(?:\d+|\?)x)*)(.*)>$/s.exec(type);
  return match ? `${match[1].slice(0, -1).replaceAll("x", "×")} ${match[2]}`.trim() : type;
}
const typeList = (types) => types.map(shortType).join(", ");
const relative = (name, module) => (
  module.path && name.startsWith(`${module.path}.`) ? name.slice(module.path.length + 1) : name);
const cell = (content, kind, title) => element("td", { class: kind, title }, content);
const terms = (pairs) => pairs.filter(([, value]) => value?.length)
  .map(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);

function part(title, size, ...content) {
  const ontoggle = (event) => (event.target.open ? closedParts.delete(title) : closedParts.add(title));
  const summary = element("summary", {}, title, " ", size > 0 && muted(exact(size)));
  return element("details", { open: closedParts.has(title) ? undefined : "", ontoggle }, summary, ...content);
}

/** A table of one page of the items, around `start`, that grows on request. */
function pagedTable(columns, items, makeRow, start = 0) {
  const header = columns.map(([title, width]) => element(
    "th", width === "number" ? { class: width } : { style: width && `width: ${width}%` }, title));
  const body = element("tbody");
  let first = start - (start % PAGE);
  let last = first;
  const earlier = link("", () => {
    first -= PAGE;
    body.prepend(...items.slice(first, first + PAGE).map(makeRow));
    label();
  });
  const later = link("", () => {
    body.append(...items.slice(last, last + PAGE).map(makeRow));
    last += PAGE;
    label();
  });
  function label() {
    earlier.hidden = !first;
    earlier.textContent = `Show earlier (${exact(first)} left)`;
    later.hidden = last >= items.length;
    later.textContent = `Show more (${exact(items.length - last)} left)`;
  }
  later.onclick();
  return [earlier, element("table", {}, element("thead", {}, element("tr", {}, header)), body), later];
}

function opFacts(op) {
  const links = (others) => others.slice(0, PAGE).map((other) => link(other.name, () => {
    reveal(contains(selected, other.module) ? selected : other.module, other);
    detail.querySelector("tr.open .link").focus();
  }));
  const arithmetic = [
    op.flops && `${exact(op.flops)} in matrix products`,
    op.other_flops && `about ${exact(op.other_flops)} outside matrix products`,
  ];
  const facts = terms([
    ["Op", op.kind + (op.backward ? ", in the backward pass" : "")],
    ["Module", op.module !== selected && [link(op.module.path || op.module.label, () => reveal(op.module, op))]],
    ["Source", op.source],
    ["Operands", typeList(op.operands)],
    ["Results", typeList(op.results)],
    ["FLOPs", op.flops === null ? "no cost rule" : arithmetic.filter(Boolean).join("; ")],
    ["Memory", `allocates ${bytes(op.activation_bytes)}; ${bytes(op.live_bytes)} live`],
    ["Reads from", links(op.producers.map((index) => ops[index]))],
    ["Read by", links(ops.filter((other) => other.producers.includes(op.index)))],
  ]);
  return element("tr", { class: "op-facts" }, element(
    "td", { colspan: 4 }, element("pre", {}, op.ir), element("dl", { class: "facts" }, facts.flat())));
}

function opRow(op) {
  // Not a <button>, which would not wrap like the rest of its cell.
  const button = element("span", { class: "link", role: "button", tabindex: 0, "aria-expanded": false },
    wrapped(relative(op.name, selected)));
  const row = element(
    "tr", { class: "op", "data-op": op.index },
    cell(button, undefined, `${op.name} (${op.kind})`),
    cell(typeList(op.results)),
    cell(op.flops === null ? "no rule" : op.flops ? count(op.flops) + star(op) : "",
      op.flops === null ? "number problem" : "number"),
    cell(element("bdi", {}, op.source?.split("/").pop()), "muted source", op.source ?? ""),
  );
  row.toggle = () => {
    const open = row.classList.toggle("open");
    button.setAttribute("aria-expanded", open);
    if (open) row.after(opFacts(op));
    else row.nextElementSibling.remove();
    return open;
  };
  row.onclick = () => setAddress(row.toggle() ? op : null);
  button.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    row.onclick();
  };
  return row;
}

function opsPart(wanted) {
  const inside = ops.filter((op) => contains(selected, op.module));
  if (!inside.length) return null;
  const counts = new Map();
  for (const op of inside) counts.set(op.kind, (counts.get(op.kind) ?? 0) + 1);
  const chips = [...counts].sort((a, b) => b[1] - a[1])
    .map(([kind, times]) => element("span", {}, kind.replace(/^aten\./, ""), " ", muted(exact(times))));
  const columns = [["Name"], ["Result", 28], ["FLOPs", "number"], ["Source", 22]];
  return [
    part("Ops", inside.length, pagedTable(columns, inside, opRow, Math.max(0, inside.indexOf(wanted)))),
    part("Op counts", 0, element("div", { class: "chips" }, chips)),
  ];
}

function tensorsPart() {
  const rows = modules.slice(selected.index, selected.end).flatMap((owner) => (
    owner.tensors.map((tensor) => [pathOf(owner, tensor.name), tensor])));
  const makeRow = ([name, tensor]) => element(
    "tr", {}, cell(wrapped(relative(name, selected)), undefined, name),
    cell([tensor.kind, ...(tensor.tied_to ? [", tied to ", ...wrapped(tensor.tied_to)] : [])], "muted"),
    cell([tensor.shape.join("×"), tensor.dtype, tensor.quantization].filter(Boolean).join(" ")),
    cell(bytes(tensor.bytes), "number", exact(tensor.bytes)),
  );
  const columns = [["Name"], ["Kind", 24], ["Shape", 24], ["Size", "number"]];
  return rows.length > 0 && part("Tensors", rows.length, pagedTable(columns, rows, makeRow));
}

function attributesPart() {
  const rows = selected.attributes;
  const makeRow = ({ name, value }) => element("tr", {}, cell(name), cell(value));
  return rows.length > 0 && part("Attributes", rows.length, pagedTable([["Name", 36], ["Value"]], rows, makeRow));
}

function codePart() {
  const listing = byId("code")?.querySelectorAll("pre")[selected.code];
  // One file holds all the classes of a Python module.
  const own = listing?.textContent.split(/^(?=class )/m).find((text) => (
    text.startsWith(`class ${selected.shortClass}(`) || text.startsWith(`class ${selected.shortClass}:`)));
  return listing && part("Code", 0, element("pre", { tabindex: 0 }, own ?? listing.textContent));
}

function drawDetail(op) {
  const trail = [];
  for (let module = selected.parent; module; module = module.parent) {
    trail.unshift(link(module.label, () => reveal(module)), muted(" / "));
  }
  const figures = METRICS.map(({ key, long, format }) => {
    const value = selected.total[key];
    const shown = format(value) + star(selected.total, key);
    const precise = value >= 1000 && format !== exact && element("dd", { class: "exact" }, exact(value));
    return [element("dt", {}, long), element("dd", {}, shown), precise];
  });
  if (op) closedParts.delete("Ops");
  detail.replaceChildren(...[
    element("h2", {}, trail, selected.label),
    element("p", { class: "muted" }, selected.class),
    element("dl", { class: "figures" }, figures.map((pair) => element("div", {}, pair))),
    opsPart(op), attributesPart(), tensorsPart(), codePart(),
  ].flat().filter(Boolean));
  detail.scrollTop = 0;
  const row = op && detail.querySelector(`[data-op="${op.index}"]`);
  if (row) {
    row.toggle();
    const below = row.getBoundingClientRect().top - detail.getBoundingClientRect().top;
    if (below > detail.clientHeight / 2) detail.scrollTop = below - 60;
  }
}
