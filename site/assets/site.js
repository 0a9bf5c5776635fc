// Adds the install picker, the site's address and copy buttons to pages that work without them.
"use strict";

const root = new URL(document.documentElement.dataset.root, location.href);

function shellQuote(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
}

function fillInAddress(code) {
  const escape = (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
  const address = root.href.slice(0, -1).replace(/[^\w.:/@%[\]+!~-]/g, escape);
  const placeholder = /(\S*)https:\/\/this-site\.invalid(\S*)/g;
  code.textContent = code.textContent.replace(placeholder, (_, before, path) => {
    if (before === "SITE_URL=") return before + shellQuote(address);
    const word = before + address + path;
    return /^['"]/.test(before) || code.textContent.startsWith("-r ") ? word : shellQuote(word);
  });
}

// Otherwise a browser breaks a line after any hyphen, and splits an option in two.
function keepWordsWhole(code) {
  const span = (word) => Object.assign(document.createElement("span"), { textContent: word });
  code.replaceChildren(...code.textContent.split(/(\s+)/).map((s) => (s.trim() ? span(s) : s)));
}

function addCopyButton(code) {
  const button = Object.assign(document.createElement("button"), { textContent: "Copy" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers withhold the clipboard from pages on plain HTTP.
      getSelection().selectAllChildren(code);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  code.closest(".command").append(button);
}

// The choices last for this tab, unless the browser withholds its storage.
function remembered(choices) {
  try {
    if (choices) sessionStorage.setItem(root.href, choices);
    return sessionStorage.getItem(root.href) ?? "";
  } catch {
    return "";
  }
}

function startPicker(picker) {
  const form = picker.querySelector("form");
  const offers = [...picker.querySelectorAll(".offer")];
  const rows = [...form.querySelectorAll("fieldset")].map((row) => [...row.elements]);
  const wanted = Object.fromEntries(new URLSearchParams(`${remembered()}&${location.search.slice(1)}`));

  // Each row narrows the offers for those below it. A choice that a row above rules out is
  // remembered, and comes back when it is possible again.
  function show() {
    let left = offers;
    for (const inputs of rows) {
      const name = inputs[0].name;
      const possible = new Set(left.map((offer) => offer.dataset[name]));
      const value = [wanted[name], ...inputs.map((i) => i.value)].find((v) => possible.has(v));
      for (const input of inputs) {
        input.disabled = !possible.has(input.value);
        input.checked = input.value === value;
      }
      const onlyCpu = name === "variant" && possible.size === 1 && value === "cpu";
      inputs[0].closest("fieldset").hidden = onlyCpu || value === undefined;
      if (name === "variant" && form.driver) form.driver.closest("p").hidden = onlyCpu;
      if (value !== undefined) left = left.filter((offer) => offer.dataset[name] === value);
    }
    for (const offer of offers) offer.hidden = offer !== left[0];
  }

  function choose(name, value) {
    wanted[name] = value;
    history.replaceState(null, "", `?${new URLSearchParams(wanted)}`);
    remembered(String(new URLSearchParams(wanted)));
    show();
  }

  // The builds come oldest first. nvidia-smi also shows the newest CUDA, which people mix up with it.
  function chooseForDriver({ target }) {
    const number = parseInt(target.value.match(/\d+/)?.[0]);
    const builds = [...form.querySelectorAll("[data-driver]:enabled")];
    const least = (input) => (number < 100 ? input.value.match(/\d\d/)[0] : input.dataset.driver);
    const best = builds.findLast((input) => least(input) <= number);
    const isWhole = number >= 100 || (number >= 10 && target.value.includes("."));
    form.querySelector("output").value = isWhole && !best ? "No CUDA build here runs on it." : "";
    if (isWhole) choose("variant", best?.value ?? "cpu");
  }

  form.addEventListener("change", ({ target }) => target.type === "radio" && choose(target.name, target.value));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.driver?.addEventListener("input", chooseForDriver);
  form.hidden = false;
  show();
}

for (const code of document.querySelectorAll(".command code")) {
  fillInAddress(code);
  keepWordsWhole(code);
  addCopyButton(code);
}
document.querySelectorAll(".picker").forEach(startPicker);
