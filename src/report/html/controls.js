// The page's controls: the selectors that change what the charts show, and the theme button.

/**
 * @typedef {object} Choice
 * @property {string} label
 * @property {{name: string}[]} options
 * @property {{name: string}} initial The option that is selected at first.
 */

/** A selector with more options than this is a dropdown instead of a row of buttons. */
const MAX_BUTTONS = 8;

function dropdown({ label, options, initial }, onSelect) {
  const select = html("select", { "aria-label": label }, options.map(({ name }) => html("option", {}, name)));
  select.selectedIndex = options.indexOf(initial);
  select.addEventListener("change", () => onSelect(options[select.selectedIndex]));
  return select;
}

function buttonRow({ options, initial }, onSelect) {
  const buttons = options.map((option) => {
    const button = html("button", { type: "button", "aria-pressed": option === initial }, option.name);
    button.addEventListener("click", () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      onSelect(option);
    });
    return button;
  });
  return buttons;
}

/**
 * Returns a labelled control that selects one option.
 * @param {Choice} choice
 * @param {(option: object) => void} onSelect
 */
function selector(choice, onSelect) {
  const { label, options } = choice;
  const control = options.length > MAX_BUTTONS ? dropdown(choice, onSelect) : buttonRow(choice, onSelect);
  return html("div", { class: "choice", role: "group", "aria-label": label }, html("span", {}, label), control);
}

/** Replaces the contents of an element and draws their charts, without changing the page's scroll position. */
function replaceContents(container, contents) {
  const { scrollX, scrollY } = window;
  container.replaceChildren(...contents.filter(Boolean));
  renderCharts(container);
  if (window.scrollY !== scrollY) window.scrollTo(scrollX, scrollY);
}

/**
 * Returns a section's contents below selectors that rebuild them. A run without any figure gets no selectors.
 * @param {Choice[]} choices
 * @param {Function} buildContents Returns the contents, given the selected option of each choice in order.
 */
function withSelectors(choices, buildContents) {
  const selected = choices.map((choice) => choice.initial);
  const container = html("div", {}, buildContents(...selected));
  const isFiltered = choices.some((choice) => choice.options[0] === ALL_VALUES);
  if (choices.length === 0 || !(isFiltered || container.querySelector("figure"))) return [container];

  const selectors = choices.map((choice, index) =>
    selector(choice, (option) => {
      selected[index] = option;
      replaceContents(container, buildContents(...selected));
    }));
  return [html("div", { class: "controls" }, selectors), container];
}

/** Shows the theme button. The page follows the system's theme until the button is pressed. */
function setUpThemeButton() {
  const button = document.getElementById("theme");
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const isDark = () => (dataset.theme ? dataset.theme === "dark" : systemIsDark.matches);
  function updateLabel() {
    button.textContent = isDark() ? "Light theme" : "Dark theme";
  }

  button.addEventListener("click", () => {
    dataset.theme = isDark() ? "light" : "dark";
    updateLabel();
  });
  systemIsDark.addEventListener("change", updateLabel);
  updateLabel();
  button.hidden = false;
}

/** Redraws the charts under `root` when its width changes, and before and after printing. */
function redrawOnResize(root) {
  let drawnWidth = root.clientWidth;
  function redraw() {
    drawnWidth = root.clientWidth;
    renderCharts(root);
  }

  addEventListener("resize", () => {
    if (root.clientWidth !== drawnWidth) redraw();
  });
  matchMedia("print").addEventListener("change", redraw);
}
