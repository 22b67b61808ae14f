// Narrows the cases of a sweep to some values of its keys, so that a chart of them stays readable.

/**
 * A swept key, or the variant.
 * @typedef {object} Dimension
 * @property {string} name
 * @property {string[]} values In the order of the spec.
 * @property {boolean} is_swept Whether it is a key of the sweep.
 * @property {boolean} is_workload Whether its values ask for different work, and so are not choices of a deployment.
 */

/** The option of a dimension's selector that keeps all of its values. */
const ALL_VALUES = { name: "all" };

/** Returns a `Choice` among the values of a dimension, which starts at the value of the case that is shown first. */
function valueChoice(data, index) {
  const { name, values } = data.dimensions[index];
  const options = values.map((value) => ({ name: value, value }));
  const firstValue = data.cases[data.first_case].coordinates[index];
  return { label: name, options, initial: options.find(({ value }) => value === firstValue) ?? options[0] };
}

/**
 * Returns a `Choice` for each dimension, or none if the legend is enough to choose among the configurations.
 * @param {ReportData} data
 * @param {number[]} fixedIndexes The dimensions that start at one value. The others start at all values.
 */
function filterChoices(data, fixedIndexes) {
  const hasFewConfigurations = configurationsOf(data.cases).length <= VARIANT_COLOR_COUNT;
  if (fixedIndexes.length === 0 && hasFewConfigurations) return [];
  return data.dimensions.map((_, index) => {
    const choice = valueChoice(data, index);
    const initial = fixedIndexes.includes(index) ? choice.initial : ALL_VALUES;
    return { ...choice, options: [ALL_VALUES, ...choice.options], initial };
  });
}

/** Returns the indexes of the dimensions that change the work. */
function workloadIndexes(data) {
  return [...data.dimensions.keys()].filter((index) => data.dimensions[index].is_workload);
}

/** Returns the indexes of the dimensions to fix so that each line has a colour of its own. One always stays free. */
function indexesToFixForLines(data) {
  const free = unique([...workloadIndexes(data), ...data.dimensions.keys()]);
  const lineCount = () => free.reduce((count, index) => count * data.dimensions[index].values.length, 1);
  const fixed = [];
  while (free.length > 1 && lineCount() > VARIANT_COLOR_COUNT) fixed.push(free.shift());
  return fixed;
}

/** Returns the data with only the cases that have the selected option of each of `filterChoices`. */
function filteredData(data, selected) {
  const matches = ({ coordinates }) =>
    selected.every((option, index) => option === ALL_VALUES || option.value === coordinates[index]);
  return { ...data, cases: data.cases.filter(matches) };
}
