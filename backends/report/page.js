"use strict";

// A link to source is #FILE:FIRST-LAST, so that it can be shared and the back button works.
function follow() {
  const match = /^#(\d+):(\d+)-(\d+)$/.exec(location.hash);
  const pane = match && document.getElementById(`source${match[1]}`);
  if (!pane) return;
  const [first, last] = [Number(match[2]), Number(match[3])];
  for (const other of document.querySelectorAll("aside")) other.hidden = other !== pane;
  pane.querySelector("output").textContent =
    first === last ? `line ${first}` : `lines ${first}-${last}`;
  const listing = pane.querySelector(".listing");
  const height = parseFloat(getComputedStyle(listing).lineHeight);
  const chosen = pane.querySelector(".chosen");
  chosen.style.top = `${(first - 1) * height}px`;
  chosen.style.height = `${(last - first + 1) * height}px`;
  listing.scrollTo(0, (first - 6) * height);
}

const TOKEN = /(\/\/.*)|((?<=^[ \t{]*(?:@\S+\s+)?)[a-z][\w.:]*(?=[\s;]))|((?<![\w%$.])\d[\w.]*)/gm;
const STYLES = [null, "comment", "opcode", "number"];

// Source only ever becomes text nodes.
function colour(code) {
  const parts = code.textContent.split(TOKEN).flatMap((text, index) => {
    const className = STYLES[index % STYLES.length];
    if (!text || !className) return text || [];
    return Object.assign(document.createElement("span"), { className, textContent: text });
  });
  code.replaceChildren(...parts);
}

const unseen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    unseen.unobserve(target);
    colour(target.querySelector("code"));
  }
});
for (const chunk of document.querySelectorAll(".chunk")) unseen.observe(chunk);

addEventListener("hashchange", follow);
addEventListener("click", (event) => {
  if (event.target.closest("a")?.getAttribute("href") === location.hash) follow();
});
follow();
