// Without this script the page shows the decision and its causes. It adds the list of all results, and search.
// The address holds the search, the filters or the linked result, so that links and Back always work.
const PAGE = 100;
const WORST_FIRST = ["failed", "infra", "missing", "skipped", "flaky", "waived", "passed", "not_applicable"];
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const [search, filters] = [byId("search"), all("[data-filter]")];
const { rows, places } = JSON.parse(byId("data").textContent);
const worstFirst = WORST_FIRST.flatMap((outcome) => rows.flatMap((row, number) => (row[1] === outcome ? number : [])));
const items = all("[data-outcomes]").map((element) => {
  const context = element.closest("[data-group]")?.querySelector("[data-context]")?.textContent ?? "";
  return { element, text: `${context} ${element.textContent}`.toLowerCase(), outcomes: element.dataset.outcomes.split(" ") };
});
const suites = all(".suite").map((element) => ({ element, open: element.open }));
const searched = [];
let [words, matches, listed] = [[], [], 0];

function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function link(label, href) {
  return Object.assign(make("a", "", label), { href });
}

function textsOf({ message = "", remark = "", texts = [] } = {}) {
  return [message, remark, ...texts.map(([, text]) => text)];
}

// The page shows the letters that pytest escapes in an id, and a search finds either spelling.
function escaped(letter) {
  const code = letter.codePointAt(0);
  const [prefix, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
  return `\\${prefix}${code.toString(16).padStart(digits, "0")}`;
}

function searchedText(number) {
  const [test, , place, , details] = rows[number];
  return (searched[number] ??= [...new Set([test, test.replace(/[^\0-\x7f]/gu, escaped)]), places[place], ...(details ? textsOf(details) : [])].join("\n").toLowerCase());
}

// Return the line in which a word was found, unless the result's name shows every word. Otherwise its message.
function excerptOf(name, details) {
  const word = words.find((word) => !name.toLowerCase().includes(word));
  const line = word && textsOf(details).join("\n").split("\n").find((line) => line.toLowerCase().includes(word));
  if (!line) return details?.message ?? "";
  const start = Math.max(line.toLowerCase().indexOf(word) - 80, 0);
  return (start ? "…" : "") + line.slice(start, start + 240);
}

function resultElement(number) {
  const [test, outcome, place, seconds, details] = rows[number];
  const badge = make("span", `badge ${outcome}`, outcome.replace("_", " "));
  const about = [places[place], seconds && `${seconds} s`, details?.remark].filter(Boolean).join(" · ");
  const excerpt = make("span", "excerpt muted", excerptOf(`${test} ${about}`, details));
  const summary = make("summary", "", badge, " ", make("strong", "", test), " ", make("span", "muted", about), excerpt);
  const element = make("details", "result", summary);
  element.dataset.number = number;
  element.addEventListener("toggle", () => element.append(...bodyOf(number)), { once: true });
  return mark(element);
}

function bodyOf(number) {
  const { rerun, texts = [], links = [] } = rows[number][4] ?? {};
  const anchors = [["Link", `#result-${number}`], ...links].flatMap((pair) => [link(...pair), " "]);
  const command = rerun ? [make("div", "command", make("code", "", rerun), make("button", "copy", "Copy"))] : [];
  const listings = texts.map(([title, text]) => {
    const listing = make("details", "listing", make("summary", "", title), make("pre", "", make("span", "", text)));
    return mark(Object.assign(listing, { open: true }));
  });
  return [make("p", "", ...anchors), ...command, ...listings];
}

function mark(element) {
  if (!words.length) return element;
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode() && nodes.length < 20) if (pattern.test(walker.currentNode.data)) nodes.push(walker.currentNode);
  for (const node of nodes) {
    const parts = node.data.split(pattern);
    const marked = parts.slice(0, 40).map((part, position) => (position % 2 ? make("mark", "", part) : part));
    node.replaceWith(make("span", "marked", ...marked, parts.slice(40).join("")));
  }
  return element;
}

function listMore() {
  byId("list").append(...matches.slice(listed, (listed += PAGE)).map(resultElement));
  byId("more").hidden = listed >= matches.length;
  byId("more").textContent = `Show more of the other ${(matches.length - listed).toLocaleString("en")}`;
}

function filterSections(active, wanted) {
  for (const marked of all(".marked")) marked.replaceWith(marked.textContent);
  let marksLeft = PAGE;
  for (const { element, text, outcomes } of items) {
    const fits = !wanted.length || outcomes.some((outcome) => wanted.includes(outcome));
    element.hidden = !fits || !words.every((word) => text.includes(word));
    if (!element.hidden && marksLeft-- > 0) mark(element);
  }
  for (const group of all("[data-group], main > section:not(#results)")) {
    group.hidden = active && !group.querySelector("[data-outcomes]:not([hidden])");
  }
  for (const { element, open } of suites) element.open = active || open;
}

function showAddress() {
  const name = location.hash.slice(1);
  const parameters = new URLSearchParams(name);
  const wanted = parameters.getAll("outcome");
  search.value = parameters.get("search") ?? "";
  words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const active = words.length + wanted.length > 0;
  for (const button of filters) button.setAttribute("aria-pressed", wanted.includes(button.dataset.filter));
  document.body.classList.toggle("searching", active);
  filterSections(active, wanted);
  if (!rows.length) return;

  const fits = (number) =>
    (!wanted.length || wanted.includes(rows[number][1])) && words.every((word) => searchedText(number).includes(word));
  matches = active ? worstFirst.filter(fits) : worstFirst;
  const counts = [matches.length, rows.length].map((count) => count.toLocaleString("en"));
  byId("matches").textContent = active ? `${counts.join(" of ")} results match. Escape shows all.` : "";
  byId("results").querySelector("h2").textContent = active ? "Matching results" : "All results";
  byId("results").hidden = active ? !matches.length : "optional" in byId("results").dataset;
  byId("list").replaceChildren();
  listed = 0;
  if (!byId("results").hidden) listMore();
  for (const element of all(".linked")) element.classList.remove("linked");
  if (active) scrollTo(0, document.querySelector("header").getBoundingClientRect().bottom + scrollY);
  else reveal(name);
}

// A result that its cause's group has no room for is put at the top of the list.
function reveal(name) {
  const number = name.match(/^result-(\d+)$/)?.[1];
  let target = byId(name);
  if (!target && rows[number]) {
    byId("list").querySelector(`[data-number="${number}"]`)?.remove();
    byId("list").prepend((target = resultElement(Number(number))));
    byId("results").hidden = false;
  }
  if (target && number) {
    target.open = true;
    target.classList.add("linked");
    target.querySelector("summary").focus({ preventScroll: true });
  }
  target?.scrollIntoView();
}

// The first key of a search makes one entry in the history, which the further keys replace.
function changeAddress(text, outcomes) {
  const parameters = new URLSearchParams([...(text ? [["search", text]] : []), ...outcomes.map((name) => ["outcome", name])]);
  history[document.body.matches(".searching") ? "replaceState" : "pushState"](null, "", `#${parameters}`);
  showAddress();
}

const pressedOutcomes = () => filters.filter(isPressed).map((button) => button.dataset.filter);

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
search.addEventListener("input", () => changeAddress(search.value, pressedOutcomes()));
addEventListener("hashchange", showAddress);
document.addEventListener("click", ({ target }) => {
  const control = target.closest("button, a");
  if (control?.matches("[data-filter]")) {
    control.setAttribute("aria-pressed", !isPressed(control));
    changeAddress(search.value, pressedOutcomes());
  } else if (control?.matches(".copy")) copy(control);
  else if (control?.matches("#theme")) switchTheme();
  else if (control?.matches("#more")) listMore();
  else if (control?.hash && control.href === location.href) showAddress(); // Such a link fires no event.
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && document.body.matches(".searching")) changeAddress("", []);
  if (event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
showAddress();
