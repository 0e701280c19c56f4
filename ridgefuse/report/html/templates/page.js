"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

document.getElementById("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

// Details stay in templates until they are opened, which keeps a page of thousands of kernels quick.
function setOpen(body, open) {
  body.rows[0].setAttribute("aria-expanded", open);
  body.querySelector(".detail")?.remove();
  if (!open) return;
  const row = body.insertRow();
  row.className = "detail";
  const cell = row.insertCell();
  cell.colSpan = body.rows[0].cells.length;
  for (const template of [body.querySelector("template"), document.getElementById(`shader-${body.dataset.shader}`)]) {
    if (template) cell.append(template.content.cloneNode(true));
  }
}

for (const row of all(".opens")) {
  const toggle = () => setOpen(row.parentElement, row.getAttribute("aria-expanded") !== "true");
  row.addEventListener("click", toggle);
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
}

function reveal(hash) {
  const body = /^#kernel-\d+$/.test(hash) && document.querySelector(hash);
  if (!body) return;
  body.hidden = false;
  setOpen(body, true);
  body.scrollIntoView();
}
document.addEventListener("click", (event) => reveal(event.target.closest("a")?.getAttribute("href") ?? ""));
reveal(location.hash);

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

function matcher(input) {
  const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => words.every((word) => text.toLowerCase().includes(word));
}

for (const input of all("[data-filters]")) {
  input.addEventListener("input", () => {
    const matches = matcher(input);
    for (const body of document.getElementById(input.dataset.filters).tBodies) {
      body.hidden = !matches(body.dataset.search);
    }
  });
}

// Hiding a row of the graph would cut its lines, so matches are marked and scrolled to instead.
for (const input of all("[data-finds]")) {
  const pane = document.getElementById(input.dataset.finds);
  let found = [];
  let next = 0;
  const advance = () => found.length && (pane.scrollTop = found[next++ % found.length].offsetTop - 40);
  input.addEventListener("input", () => {
    const matches = matcher(input);
    const wanted = (row) => input.value.trim() !== "" && matches(row.textContent);
    found = [...pane.children].filter((row) => row.classList.toggle("found", wanted(row)));
    next = 0;
    advance();
  });
  input.addEventListener("keydown", (event) => event.key === "Enter" && advance());
}
