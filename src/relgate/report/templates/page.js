// The page reads well without this script, which adds filtering, copying and the choice of theme.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const search = document.getElementById("search");
const filters = all("[data-filter]");
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const items = all("[data-outcomes]").map((element) => {
  const context = element.closest("[data-group]")?.querySelector("[data-context]")?.textContent ?? "";
  const text = `${context} ${element.textContent}`.toLowerCase();
  return { element, text, outcomes: element.dataset.outcomes.split(" ") };
});
const suites = all(".suite").map((element) => ({ element, open: element.open }));

function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const wanted = filters.filter(isPressed).map((button) => button.dataset.filter);
  const active = words.length + wanted.length > 0;
  for (const { element, text, outcomes } of items) {
    const fits = !wanted.length || outcomes.some((outcome) => wanted.includes(outcome));
    element.hidden = !fits || !words.every((word) => text.includes(word));
  }
  for (const group of all("[data-group]")) {
    group.hidden = !group.querySelector("[data-outcomes]:not([hidden])");
  }
  for (const { element, open } of suites) element.open = active || open;
  const rows = all("#tests [data-outcomes]");
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("matches").textContent = active
    ? `${shown} of ${rows.length} rows under Tests match. Escape shows all.`
    : "";
}

function clear() {
  search.value = "";
  for (const button of filters) button.setAttribute("aria-pressed", "false");
  filter();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target?.matches(".result")) return;
  if (target.closest("[hidden]")) clear();
  target.open = true;
  target.querySelector("summary").focus();
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
}

for (const control of all("#search, #theme, .copy")) control.hidden = false;
search.addEventListener("input", filter);
document.addEventListener("click", ({ target }) => {
  const control = target.closest("button, a");
  if (control?.matches("[data-filter]")) {
    control.setAttribute("aria-pressed", String(!isPressed(control)));
    filter();
  } else if (control?.matches(".copy")) copy(control);
  else if (control?.matches("#theme")) switchTheme();
  else if (control?.matches("a[href^='#']")) reveal(control.hash);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") clear();
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
reveal(location.hash);
