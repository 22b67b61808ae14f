// Saves a chart as an SVG or PNG file that stands alone, and its data as a CSV file.

/** The properties that `style.css` gives the elements of a chart, and that a saved chart has to carry itself. */
const EXPORTED_PROPERTIES = [
  "fill", "opacity", "stroke", "stroke-width", "stroke-dasharray", "stroke-linecap", "stroke-linejoin", "paint-order",
  "font-family", "font-size", "font-weight",
];

// These sizes are in pixels.
const EXPORT_PADDING = 16;
const EXPORT_LINE_HEIGHT = 20;
const EXPORT_SWATCH_SPACE = 32;

/** A PNG file has this many pixels for each one of the chart, so that it is sharp on a dense screen. */
const PNG_SCALE = 2;
const MAX_FILE_NAME_LENGTH = 80;

/** Returns a file name of only ASCII letters, digits and hyphens, as a caption may hold any text. */
function fileName({ kind, name }, extension) {
  const words = `${kind} ${name}`.toLowerCase().match(/[a-z0-9]+/g);
  return `${unique(words).join("-").slice(0, MAX_FILE_NAME_LENGTH)}.${extension}`;
}

function download(blob, name) {
  const url = URL.createObjectURL(blob);
  html("a", { href: url, download: name }).click();
  // The browser may still be asking where to save the file.
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Returns a group with copies of the contents of an SVG element, which carry the styles that they have now. */
function styledCopy(source, x, y) {
  const copy = source.cloneNode(true);
  const originals = source.querySelectorAll("*");
  copy.querySelectorAll("*").forEach((element, index) => {
    const style = getComputedStyle(originals[index]);
    element.removeAttribute("class");
    element.removeAttribute("style");
    for (const property of EXPORTED_PROPERTIES) element.setAttribute(property, style.getPropertyValue(property));
  });
  return svg("g", { transform: `translate(${x} ${y})` }, [...copy.children]);
}

/** Returns a figure's chart as a picture with its caption and its legend, in the colours of the current theme. */
function standaloneChart(figure) {
  const chart = figure.querySelector(".plot svg");
  const { color, backgroundColor, fontFamily } = getComputedStyle(figure);
  const text = (content, x, y, size) =>
    svg("text", { x, y, fill: color, "font-family": fontFamily, "font-size": size }, content);
  const width = chart.viewBox.baseVal.width + 2 * EXPORT_PADDING;

  let x = EXPORT_PADDING;
  let y = EXPORT_PADDING + EXPORT_LINE_HEIGHT;
  const parts = [text(figure.querySelector("figcaption").textContent, x, y - 6, 14), styledCopy(chart, x, y)];
  y += chart.viewBox.baseVal.height + EXPORT_LINE_HEIGHT / 2;
  for (const item of shownLegendItems(figure)) {
    const itemWidth = EXPORT_SWATCH_SPACE + item.textContent.length * CHARACTER_WIDTH + EXPORT_PADDING;
    if (x > EXPORT_PADDING && x + itemWidth > width) {
      x = EXPORT_PADDING;
      y += EXPORT_LINE_HEIGHT;
    }
    parts.push(styledCopy(item.querySelector(".swatch"), x, y));
    parts.push(text(item.textContent, x + EXPORT_SWATCH_SPACE, y + 10, 12));
    x += itemWidth;
  }

  const height = y + EXPORT_LINE_HEIGHT + EXPORT_PADDING / 2;
  const background = svg("rect", { width, height, fill: backgroundColor });
  const picture = svg("svg", { width, height, viewBox: `0 0 ${width} ${height}` }, background, parts);
  // XML cannot hold these two characters, even escaped.
  return new XMLSerializer().serializeToString(picture).replace(/[\ufffe\uffff]/g, "\ufffd");
}

function saveSvg(figure, caption) {
  download(new Blob([standaloneChart(figure)], { type: "image/svg+xml" }), fileName(caption, "svg"));
}

async function savePng(figure, caption) {
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(standaloneChart(figure))}`;
  await image.decode();
  const canvas = html("canvas", { width: PNG_SCALE * image.width, height: PNG_SCALE * image.height });
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  canvas.toBlob((blob) => download(blob, fileName(caption, "png")));
}

/** Escapes a value for a cell. A spreadsheet would run text that starts like a formula, so that gets an apostrophe. */
function csvCell(value) {
  if (typeof value !== "string") return String(value ?? "");
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** Saves rows of values, of which the first has the headings. */
function saveCsv(rows, caption) {
  const lines = rows.map((row) => `${row.map(csvCell).join(",")}\n`);
  download(new Blob(lines, { type: "text/csv" }), fileName(caption, "csv"));
}
