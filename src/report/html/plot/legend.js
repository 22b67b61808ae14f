// Creates legends, whose entries hide and show their series in all the charts of a section.

/**
 * Returns a legend, or null if there are no entries. An entry whose style has a `key` is a button.
 * @param {{label: string, style: MarkStyle}[]} entries
 */
function legend(entries) {
  if (entries.length === 0) return null;
  const item = ({ label, style }) =>
    html("li", {}, style.key === undefined ? [swatch(style), label] : seriesToggle(label, style));
  return html("ul", { class: "legend" }, entries.map(item));
}

function seriesToggle(label, style) {
  const attributes = { type: "button", "data-key": style.key, "aria-pressed": true, title: "Hide or show" };
  const button = html("button", attributes, swatch(style), label);
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") === "false");
    renderCharts(button.closest("section"));
  });
  return button;
}

/** Returns the keys of the series that the reader has hidden in the section that holds an element. */
function hiddenSeriesKeys(element) {
  const buttons = element.closest("section").querySelectorAll('.legend [aria-pressed="false"]');
  return new Set([...buttons].map((button) => button.dataset.key));
}

/** Returns the legend's items whose series are shown, in the section that holds an element. */
function shownLegendItems(element) {
  const items = [...element.closest("section").querySelectorAll(".legend li")];
  return items.filter((item) => !item.querySelector('[aria-pressed="false"]'));
}
