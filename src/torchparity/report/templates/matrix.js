// Rows are drawn a page at a time, since laying out ten thousand would take seconds.
const PAGE = 200, MOST_OPENED = 5;
const byId = (id) => document.getElementById(id);
const { words, targets, rows, texts } = JSON.parse(byId("data").textContent);
const body = byId("matrix").tBodies[0];
const entries = rows.map(([subject, cells]) => ({
  subject,
  cells: cells.map((cell, column) => cell && {
    column, word: words[cell[0]], summary: texts[cell[1]], disputed: cell[2], parts: cell[3],
    searched: `${subject} ${targets[column]} ${texts[cell[1]]}`.toLowerCase(),
  }),
}));
const isWrong = (cell) => cell.word === "fail" || cell.word === "error";
let matches = [], drawn = 0;

function add(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function filter() {
  const terms = byId("filter").value.toLowerCase().split(/\s+/);
  const status = byId("status").value, target = byId("target").value;
  const hasStatus = { "": () => true, wrong: isWrong, disputed: (cell) => cell.disputed }[status]
    ?? ((cell) => cell.word === status);
  const wanted = (cell) => cell && hasStatus(cell) && (!target || cell.column === Number(target))
    && terms.every((term) => cell.searched.includes(term));
  matches = entries.map((entry) => [entry, entry.cells.filter(wanted)]).filter(([, hits]) => hits.length);
  const count = (lists) => lists.flat().filter(Boolean).length.toLocaleString("en");
  byId("count").textContent =
    `${count(matches.map(([, hits]) => hits))} of ${count(entries.map((entry) => entry.cells))} results`;
  body.replaceChildren();
  drawn = 0;
  draw();
}

function draw() {
  for (const [entry, hits] of matches.slice(drawn, drawn + PAGE)) {
    const row = add(body, "tr");
    add(row, "th", entry.subject).scope = "row";
    for (const cell of entry.cells) {
      const place = add(row, "td");
      if (!cell) continue;
      const button = add(place, "button", cell.word, `badge ${cell.word}`);
      button.classList.toggle("faded", !hits.includes(cell));
      button.classList.toggle("disputed", Boolean(cell.disputed));
      button.title = cell.summary;
      button.ariaExpanded = false;
      button.onclick = () => toggle(row, button, entry, cell);
    }
    const worst = hits.find((cell) => cell.disputed) ?? hits.find(isWrong) ?? hits.find((cell) => cell.summary);
    add(row, "td", worst?.summary, "why dim");
  }
  drawn += PAGE;
  byId("more").hidden = drawn >= matches.length;
}

function toggle(row, button, entry, cell) {
  const open = row.querySelector("[aria-expanded=true]");
  if (open) {
    open.ariaExpanded = false;
    row.nextElementSibling.remove();
  }
  if (open === button) return;
  button.ariaExpanded = true;
  const below = document.createElement("tr"), place = add(below, "td");
  place.colSpan = targets.length + 2;
  const section = add(place, "section", "", `result ${cell.word}`);
  add(section, "h2", `${entry.subject}: ${targets[cell.column]}`);
  // The template made these parts, and escaped all the text in them.
  section.insertAdjacentHTML("beforeend", cell.parts.map((part) => texts[part]).join(""));
  row.after(below);
}

for (const id of ["filter", "status", "target"]) byId(id).oninput = byId(id).onchange = refilter;
byId("more").onclick = draw;
new IntersectionObserver(([seen]) => seen.isIntersecting && draw()).observe(byId("more"));

// Leaving the text box is a change too, and must not redraw the row that is being clicked.
let applied;
function refilter() {
  const state = JSON.stringify(["filter", "status", "target"].map((id) => byId(id).value));
  if (state !== applied) filter();
  applied = state;
}
refilter();

const failures = [...body.rows].map((row) => row.querySelector(".fail, .error")).filter(Boolean);
if (failures.length <= MOST_OPENED) failures.forEach((button) => button.click());
