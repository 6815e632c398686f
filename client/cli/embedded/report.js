// Every row of the three panes stands for some nodes. Selecting a row selects its nodes, and with
// them their rows in the other panes. Text reaches the page only through textContent.
"use strict";

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const nodes = data.nodes.map((node) => ({
  ...node,
  ...data.traces[node.trace],
  annotations: data.annotations[node.annotations] ?? {},
  rows: [],
  steps: [],
}));
const nodesOfRow = new Map();
const MOST_DETAILS = 50;
const ROWS_IN_BLOCK = 200;
let selection = [];

function add(parent, tag, text, className = "") {
  const child = document.createElement(tag);
  child.textContent = text;
  child.className = className;
  return parent.appendChild(child);
}

// Rows go in blocks, which the browser lays out only as they come into view.
function addRow(pane, number, text, className = "") {
  let block = element(pane).lastChild;
  if (!block || block.childElementCount === ROWS_IN_BLOCK) block = add(element(pane), "div", "");
  const row = add(block, "div", text, `row ${className}`);
  row.dataset.number = number;
  return row;
}

function link(row, node) {
  if (!row) return;
  if (!nodesOfRow.has(row)) nodesOfRow.set(row, []);
  nodesOfRow.get(row).push(node);
  node.rows.push(row);
  row.classList.add("linked");
}

function showSource() {
  const rows = new Map();
  for (const [file, lines] of Object.entries(data.sources)) {
    addRow("source", "", file, "heading");
    for (const [number, text] of Object.entries(lines)) {
      const gap = number - 1 in lines ? "" : "gap";
      rows.set(`${file}:${number}`, addRow("source", number, text, gap));
    }
  }
  if (rows.size === 0) addRow("source", "", "The graph has no stack traces.", "heading");
  for (const node of nodes) {
    if (node.source) link(rows.get(`${node.source.file}:${node.source.line}`), node);
  }
}

function showGraph() {
  nodes.forEach((node, index) => link(addRow("graph", index, node.statement), node));
}

// Steps that share a kernel share its rows.
function showCode() {
  const kernels = new Map();
  for (const step of data.steps) {
    const shared = step.kind === "kernel" && kernels.has(step.name);
    const title = `step ${step.step}, region ${step.region}: ${step.name}`;
    const heading = addRow("code", "", shared ? `${title} (as above)` : title, "heading");
    if (step.kind === "kernel" && !shared) {
      const lines = data.units[step.unit].slice(step.first_line - 1, step.last_line);
      kernels.set(step.name, lines.map((text, i) => addRow("code", step.first_line + i, text)));
    }
    for (const { node, lines } of step.origins) {
      for (const line of lines) link(kernels.get(step.name)[line - step.first_line], nodes[node]);
      link(heading, nodes[node]);
      nodes[node].steps.push(step.name);
    }
  }
}

function describe(node) {
  const lines = [`${node.name}: ${node.target}${node.backward ? " (backward)" : ""}`];
  if (node.steps.length > 0) lines[0] += ` in ${[...new Set(node.steps)].join(", ")}`;
  if (Object.keys(node.annotations).length > 0) lines.push(`  ${JSON.stringify(node.annotations)}`);
  if (node.stack_trace) lines.push(node.stack_trace.trimEnd());
  return lines.join("\n");
}

function select(chosen, stillPane) {
  for (const row of selection.flatMap((node) => node.rows)) row.classList.remove("selected");
  selection = [...new Set(chosen)];
  const rows = selection.flatMap((node) => node.rows);
  for (const row of rows) row.classList.add("selected");
  for (const pane of document.querySelectorAll(".pane")) {
    const first = rows.find((row) => pane.contains(row));
    if (first && pane !== stillPane) first.scrollIntoView({ block: "center", inline: "start" });
  }
  element("details").textContent =
    selection.slice(0, MOST_DETAILS).map(describe).join("\n") ||
    "Click a line in any pane, or use the arrow keys, to see the same nodes in the others.";
}

function valueOf(node, key) {
  if (!Object.hasOwn(node.annotations, key)) return undefined;
  const value = node.annotations[key];
  return typeof value === "string" ? value : JSON.stringify(value);
}

// The golden angle keeps neighbouring values apart, however many there are.
function colourBy(key) {
  const hues = new Map();
  element("legend").replaceChildren();
  for (const value of new Set(nodes.map((node) => valueOf(node, key)))) {
    if (value === undefined) continue;
    hues.set(value, (210 + hues.size * 137.5) % 360);
    const button = add(element("legend"), "button", `${key}=${value}`, "coloured");
    button.style.setProperty("--hue", hues.get(value));
    button.onclick = () => select(nodes.filter((node) => valueOf(node, key) === value));
  }
  for (const [row, linked] of nodesOfRow) {
    const values = new Set(linked.map((node) => valueOf(node, key)));
    values.delete(undefined);
    row.classList.toggle("coloured", values.size === 1);
    row.style.setProperty("--hue", hues.get([...values][0]) ?? 0);
  }
}

function offerKeys() {
  const keys = [...new Set(nodes.flatMap((node) => Object.keys(node.annotations)))];
  // PyTorch's own annotations start with an underscore, and come last.
  keys.sort((a, b) => a.startsWith("_") - b.startsWith("_"));
  const menu = element("key");
  for (const key of keys) add(menu, "option", key);
  menu.closest("p").hidden = keys.length === 0;
  menu.onchange = () => colourBy(keys[menu.selectedIndex]);
  if (keys.length > 0) colourBy(keys[0]);
}

function listen(pane) {
  const rows = [...pane.querySelectorAll(".linked")];
  let current = -1;
  pane.onclick = (event) => {
    current = rows.indexOf(event.target);
    select(nodesOfRow.get(event.target) ?? [], pane);
  };
  pane.onkeydown = (event) => {
    const next = current + { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!rows[next]) return;
    event.preventDefault();
    current = next;
    rows[current].scrollIntoView({ block: "nearest" });
    select(nodesOfRow.get(rows[current]), pane);
  };
}

document.title = element("title").textContent = data.title;
element("summary").textContent =
  `${nodes.length} nodes in ${data.steps.length} steps. Metadata hash ${data.metadata_hash}`;
showSource();
showGraph();
showCode();
offerKeys();
document.querySelectorAll(".pane").forEach(listen);

// page.html#name opens with that node selected.
select(nodes.filter((node) => `#${node.name}` === location.hash));
