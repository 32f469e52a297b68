"use strict";

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const report = one("main");
const shownListing = () => one("aside:not([hidden]) .listing");
const LINE_HEIGHT = parseFloat(getComputedStyle(document.body).getPropertyValue("--line"));

// Addresses -------------------------------------------------------------------------------------
// An address names a place in both panes: #k0 is a kernel, #k0-gemms a section, #k0/10-20 the link
// to those lines (#k0/10-20/2 is the second such link), and #k0-gemms/10-20 a section and lines.

const ADDRESS = /^#(k\d+)(-[a-z-]+)?(?:\/(\d+)-(\d+)(?:\/\d+)?)?$/;
let shown = { article: null, first: 0, last: 0 };

function showSource(article, first = 0, last = 0) {
  shown = { article, first, last };
  const pane = document.getElementById(article.dataset.source);
  if (!pane) return;
  for (const other of all("aside")) other.hidden = other !== pane;
  one("output", pane).textContent = !first ? "" : first === last ? `line ${first}` : `lines ${first}-${last}`;
  const chosen = one(".chosen", pane).style;
  chosen.top = `${(first - 1) * LINE_HEIGHT}px`;
  chosen.height = `${first ? (last - first + 1) * LINE_HEIGHT : 0}px`;
  one(".listing", pane).scrollTo(0, (first ? first - 6 : article.dataset.line - 1) * LINE_HEIGHT);
}

const lineOf = (link) => Number(ADDRESS.exec(link.getAttribute("href"))[3]);

/** The program's statements that come from the line that is nearest to this one. */
function statementsNear(article, line) {
  const statements = all(".statement[href]", article);
  const distance = (statement) => Math.abs(lineOf(statement) - line);
  const least = Math.min(...statements.map(distance));
  return statements.filter((statement) => distance(statement) === least);
}

function reveal(element) {
  const { top, bottom } = element.getBoundingClientRect();
  const bar = one(":scope > nav", element.closest("article")).getBoundingClientRect();
  if (top < bar.bottom || bottom > report.clientHeight) element.scrollIntoView({ block: "center" });
}

function follow() {
  const [, kernel = "k0", section = "", from, to] = ADDRESS.exec(location.hash) ?? [];
  const article = document.getElementById(kernel);
  if (!article) return;
  if (article.hidden) filterKernels("");
  const [first, last] = [Number(from ?? 0), Number(to ?? 0)];
  const link = first && one(`a[href="${location.hash}"]`, article);
  const marked = link ? [link] : first && !section ? statementsNear(article, first) : [];
  for (const other of all("[aria-current]")) other.removeAttribute("aria-current");
  for (const element of marked) element.setAttribute("aria-current", "true");
  showSource(article, first, last);
  showCut(link ? link.dataset.cut : "");
  article.style.setProperty("--bar", `${one(":scope > nav", article).offsetHeight}px`);

  const place = document.getElementById(location.hash === "#kernels" ? "kernels" : kernel + section);
  if (history.state) {
    report.scrollTop = history.state.report;
    shownListing()?.scrollTo(0, history.state.source);
  }
  if (marked.length) {
    reveal(marked[0]);
  } else if (!history.state && location.hash && place && (section || !first || isOutOfSight(article))) {
    place.scrollIntoView();
    place.focus({ preventScroll: true });
  }
}

/** Keeps both panes' exact positions at this address, for Back and for a reload. */
function remember() {
  history.replaceState({ report: report.scrollTop, source: shownListing()?.scrollTop ?? 0 }, "");
}

function go(address) {
  if (!location.hash) remember();
  history[address === location.hash ? "replaceState" : "pushState"](null, "", address);
  follow();
  remember();
}

function isOutOfSight(article) {
  const { top, bottom } = article.getBoundingClientRect();
  return bottom < report.clientHeight / 4 || top > report.clientHeight;
}

/** Shows the source of the kernel that the reader has scrolled to. */
function keepUp() {
  if (!shown.article || !isOutOfSight(shown.article)) return;
  const visible = all("article:not([hidden])").find((article) => !isOutOfSight(article));
  if (visible) showSource(visible);
}

report.addEventListener("scroll", keepUp);
addEventListener("popstate", follow);
history.scrollRestoration = "manual";

report.addEventListener("click", (event) => {
  const address = event.target.closest("a[href]")?.getAttribute("href");
  if (!address || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const keepsLines = shown.first && address.startsWith(`#${shown.article.id}-`);
  go(keepsLines ? `${address}/${shown.first}-${shown.last}` : address);
});

// From the source to the program ----------------------------------------------------------------

function chooseLine(listing, line) {
  const articles = all(`article[data-source=${listing.parentElement.id}]`);
  articles.sort((a, b) => a.dataset.line - b.dataset.line);
  const article = articles.findLast((other) => other.dataset.line <= line) ?? shown.article;
  const { scrollLeft, scrollTop } = listing;
  go(`#${article.id}/${line}-${line}/0`);
  listing.scrollTo(scrollLeft, scrollTop);
  remember();
}

for (const listing of all(".listing")) {
  listing.addEventListener("click", (event) => {
    if (!event.target.closest(".chunk, .origin") || !getSelection().isCollapsed) return;
    const y = event.clientY - listing.getBoundingClientRect().top + listing.scrollTop;
    chooseLine(listing, Math.floor(y / LINE_HEIGHT) + 1);
  });
  listing.addEventListener("keydown", (event) => {
    if (event.key === "Enter") chooseLine(listing, Math.round(listing.scrollTop / LINE_HEIGHT) + 6);
  });
}

for (const statement of all("article[data-source] .statement[href]")) {
  const marker = Object.assign(document.createElement("div"), { className: "origin" });
  marker.title = statement.textContent.trim();
  marker.style.top = `${(lineOf(statement) - 1) * LINE_HEIGHT}px`;
  one(`#${statement.closest("article").dataset.source} .listing`).append(marker);
}

// The cut command -------------------------------------------------------------------------------

function showCut(command) {
  one("#cut").hidden = !command;
  one("#cut code").textContent = command ?? "";
  one("#cut button").classList.remove("done");
}

function copyCut() {
  if (one("#cut").hidden) return;
  getSelection().selectAllChildren(one("#cut code"));
  // Unlike navigator.clipboard, this also works where the page is served without HTTPS.
  one("#cut button").classList.toggle("done", document.execCommand("copy"));
}
one("#cut button").addEventListener("click", copyCut);

// The list of kernels ---------------------------------------------------------------------------

function filterKernels(text) {
  one("#filter").value = text;
  const words = text.toLowerCase().split(/\s+/);
  for (const item of all("#kernels li")) {
    const article = document.getElementById(item.dataset.kernel);
    const names = all("h1, .summary, details", article).concat(item);
    const known = names.map((element) => element.textContent).join(" ").toLowerCase();
    item.hidden = article.hidden = !words.every((word) => known.includes(word));
  }
  const count = all("#kernels li:not([hidden])").length;
  one("#kernels output").textContent = text ? `${count} of ${all("#kernels li").length}` : "";
  keepUp();
}
one("#filter")?.addEventListener("input", (event) => filterKernels(event.target.value));
one("#filter")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter") one("#kernels li:not([hidden]) a")?.click();
});

// The panes -------------------------------------------------------------------------------------

const divider = one("#divider");

function resizeSource(percent) {
  const width = Math.round(Math.min(Math.max(percent, divider.ariaValueMin), divider.ariaValueMax));
  divider.ariaValueNow = width;
  document.body.style.setProperty("--source", `${width}%`);
}
divider?.addEventListener("pointerdown", (event) => {
  event.preventDefault();
  divider.setPointerCapture(event.pointerId);
});
divider?.addEventListener("pointermove", (event) => {
  if (divider.hasPointerCapture(event.pointerId)) resizeSource(100 - (100 * event.clientX) / innerWidth);
});
divider?.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: 5, ArrowRight: -5 }[event.key];
  if (step) resizeSource(Number(divider.ariaValueNow) + step);
});

let leftAt = report;

function switchPane() {
  const inSource = document.activeElement === shownListing();
  if (!inSource) leftAt = report.contains(document.activeElement) ? document.activeElement : report;
  (inSource ? leftAt : shownListing())?.focus({ preventScroll: true });
}
one("#skip")?.addEventListener("click", switchPane);

addEventListener("keydown", (event) => {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = { s: switchPane, c: copyCut, "/": () => one("#filter")?.select() }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

// Syntax colours. Source only ever becomes text nodes. --------------------------------------------

const PTX = /(\/\/.*)|((?<=^[ \t{]*(?:@\S+\s+)?)[a-z][\w.:]*(?=[\s;]))|((?<![\w%$.])\d[\w.]*)/gm;
const PYTHON = /(#.*)|\b(def|for|in|if|else|return|import|from|as|assert|with)\b|((?<![\w.])\d[\w.]*)/g;
const STYLES = [null, "comment", "keyword", "number"];

function colour(code, tokens) {
  const parts = code.textContent.split(tokens).flatMap((text, index) => {
    const className = STYLES[index % STYLES.length];
    if (!text || !className) return text || [];
    return Object.assign(document.createElement("span"), { className, textContent: text });
  });
  code.replaceChildren(...parts);
}

const unseen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    unseen.unobserve(target);
    colour(one("code", target), PTX);
  }
});
for (const chunk of all(".chunk")) unseen.observe(chunk);
for (const statement of all(".program > *")) colour(statement, PYTHON);

follow();
