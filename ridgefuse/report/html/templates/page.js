"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

const isShown = (element) => element.getClientRects().length > 0;

// A list of rows or points is one stop for Tab. The arrows, Home and End move within it.
function rove(container, selector) {
  const members = () => all(selector, container).filter(isShown);
  const stopAt = (chosen) => all(selector, container).forEach((each) => (each.tabIndex = each === chosen ? 0 : -1));
  container.addEventListener("focusin", (event) => event.target.matches(selector) && stopAt(event.target));
  container.addEventListener("keydown", (event) => {
    if (!event.target.matches(selector) || event.altKey || event.metaKey) return;
    const shown = members();
    const at = shown.indexOf(event.target);
    const steps = { ArrowDown: at + 1, ArrowRight: at + 1, ArrowUp: at - 1, ArrowLeft: at - 1 };
    const next = shown[{ ...steps, Home: 0, End: shown.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
  const reset = () => stopAt(all(selector, container).find(isShown));
  new ResizeObserver(() => members().some((each) => each.tabIndex === 0) || reset()).observe(container);
  container.addEventListener("refilled", reset);
  reset();
}

// Details stay in templates until they are opened, which keeps a page of thousands of kernels quick.
function setOpen(body, open) {
  body.rows[0].setAttribute("aria-expanded", open);
  body.querySelector(".detail")?.remove();
  if (!open) return;
  const row = body.insertRow();
  row.className = "detail";
  const cell = row.insertCell();
  cell.colSpan = body.rows[0].cells.length;
  const content = cell.appendChild(Object.assign(document.createElement("div"), { className: "opened" }));
  for (const template of [body.querySelector("template"), document.getElementById(`shader-${body.dataset.shader}`)]) {
    if (template) content.append(template.content.cloneNode(true));
  }
}

for (const row of all(".opens")) {
  const toggle = () => setOpen(row.parentElement, row.getAttribute("aria-expanded") !== "true");
  row.addEventListener("click", toggle);
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
}

for (const button of all(".sortable th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const was = heading.getAttribute("aria-sort");
    const descending = was ? was === "ascending" : heading.classList.contains("n");
    for (const other of all("th", table)) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const key = (body) => {
      const cell = body.rows[0].cells[heading.cellIndex];
      return "key" in cell.dataset ? Number(cell.dataset.key) : cell.textContent;
    };
    const keyed = [...table.tBodies].map((body) => [key(body), body]);
    keyed.sort(([a], [b]) => ((a > b) - (a < b)) * (descending ? -1 : 1));
    for (const [, body] of keyed) table.append(body);
  });
}

// Each search has a line that says what it found.
const statusOf = new Map();
for (const input of all("[data-filters], [data-finds]")) {
  const status = Object.assign(document.createElement("p"), { className: "status", role: "status" });
  input.parentElement.after(status);
  statusOf.set(input.dataset.filters ?? input.dataset.finds, status);
}

function matcher(input) {
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

const nothing = (input) => `Nothing matches “${input.value.trim()}”.`;

function filter(table, keeps, describe) {
  const bodies = [...table.tBodies];
  const kept = bodies.filter((body) => !(body.hidden = !keeps(body))).length;
  const status = statusOf.get(table.id);
  status.textContent = describe(kept, bodies.length);
  if (status.textContent) {
    const button = status.appendChild(Object.assign(document.createElement("button"), { textContent: "Show all" }));
    button.addEventListener("click", () => search(table, ""));
  }
  table.dispatchEvent(new Event("refilled"));
}

function search(table, words) {
  const input = document.querySelector(`[data-filters="${table.id}"]`);
  input.value = words;
  const matches = matcher(input);
  const describe = (kept, total) => (!words.trim() ? "" : kept ? `${kept} of ${total} rows match.` : nothing(input));
  filter(table, (body) => matches(body.dataset.search), describe);
}

for (const input of all("[data-filters]")) {
  input.addEventListener("input", () => search(document.getElementById(input.dataset.filters), input.value));
}

// Hiding a row of the graph would cut its lines, so matches are marked and scrolled to instead.
for (const input of all("[data-finds]")) {
  const pane = document.getElementById(input.dataset.finds);
  let found = [];
  let next = 0;
  const advance = () => {
    const at = next++ % found.length;
    const said = found.length ? `Match ${at + 1} of ${found.length}.` : nothing(input);
    statusOf.get(pane.id).textContent = input.value.trim() ? said : "";
    if (!found.length) return;
    pane.scrollTop = found[at].offsetTop - 40;
    pane.scrollIntoView({ block: "nearest" });
  };
  input.addEventListener("input", () => {
    const matches = matcher(input);
    const wanted = (row) => input.value.trim() !== "" && matches(row.textContent);
    found = [...pane.children].filter((row) => row.classList.toggle("found", wanted(row)));
    next = 0;
    advance();
  });
  input.addEventListener("keydown", (event) => event.key === "Enter" && advance());
  rove(pane, "a");
}

for (const chart of all(".chart")) {
  const tell = (event) => {
    const tip = event.target.closest("svg a, svg g")?.querySelector(":scope > title");
    if (tip) chart.querySelector("figcaption").textContent = tip.textContent;
  };
  chart.addEventListener("pointerover", tell);
  chart.addEventListener("focusin", tell);
  rove(chart, ".point");
}

for (const choices of all("[data-singles]")) {
  const chart = choices.nextElementSibling;
  const show = () => {
    const series = choices.querySelector(":checked").value;
    for (const each of all("[data-series]", chart)) each.classList.toggle("singled", each.dataset.series === series);
    chart.dispatchEvent(new Event("refilled"));
  };
  choices.addEventListener("change", show);
  addEventListener("pageshow", show);
}

function mark(name) {
  for (const point of all("[data-point]")) point.classList.toggle("marked", point.dataset.point === name);
  return all(".marked").find(isShown);
}

function revealKernels(target) {
  const body = target.closest("tbody");
  const table = body.parentElement;
  if (target !== body) {
    search(table, "");
    filter(table, (other) => other.dataset.shader === body.dataset.shader, () => target.dataset.about);
  } else if (body.hidden) {
    search(table, "");
  }
  // Repeats are listed closed, so that all of them can be seen.
  for (const other of table.tBodies) if (other === body || target !== body) setOpen(other, target === body);
  mark(body.querySelector("template").content.querySelector("[href^='#point-']")?.hash.slice(1));
  document.getElementById("kernels").scrollIntoView();
  const pane = table.parentElement;
  pane.scrollTo(0, body.offsetTop - table.tHead.offsetHeight);
  body.rows[0].focus();
}

// The address says what is shown, so that Back, Forward and a copied link all work.
function route() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.closest("#kernel-table tbody")) revealKernels(target);
  if (target?.dataset.point) {
    const point = mark(target.id);
    point.closest(".chart").scrollIntoView({ block: "center" });
    point.focus({ preventScroll: true });
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  const hash = link?.getAttribute("href");
  const point = link?.closest("svg")?.querySelector(`[data-point][href="${hash}"]`);
  if (point) history.replaceState(null, "", `#${point.dataset.point}`);
  if (hash === location.hash) setTimeout(route);
});
addEventListener("hashchange", route);
addEventListener("load", route);
for (const table of all("table:has(.opens)")) rove(table, ".opens");
