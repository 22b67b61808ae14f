//! Leaves the details of some cases out of the chart data, so that a page of many cases stays small.

use serde_json::Value;

/// The fields that can be left out. Each list goes from every case that it must before the next is touched.
const OPTIONAL_FIELDS: [&[&str]; 2] =
    [&["timeline", "throughput", "server", "ttft_by_context", "ttft_by_turn"], &["curves", "histograms"]];

/// Removes details until `data` is at most `max_bytes` long, or has none left. Cases of one group keep the same ones.
pub(super) fn leave_out_details(data: &mut Value, max_bytes: usize) {
    let mut bytes = data.to_string().len();
    let groups = groups_by_importance(data);
    for fields in OPTIONAL_FIELDS {
        for group in groups.iter().rev() {
            if bytes <= max_bytes {
                return;
            }
            for &index in group {
                bytes -= remove_fields(&mut data["cases"][index], fields);
                if let Some(counterpart) = data["cases"][index]["baseline"].as_u64() {
                    bytes -= remove_fields(&mut data["baseline"]["cases"][counterpart as usize], fields);
                }
            }
        }
    }
}

/// Returns the indexes of the cases of each group: first the group that is shown first, then those with a capacity.
fn groups_by_importance(data: &Value) -> Vec<Vec<usize>> {
    let cases = data["cases"].as_array().map_or(&[][..], Vec::as_slice);
    let mut groups: Vec<Vec<usize>> = Vec::new();
    for (index, case) in cases.iter().enumerate() {
        match groups.iter_mut().find(|group| cases[group[0]]["group"] == case["group"]) {
            Some(group) => group.push(index),
            None => groups.push(vec![index]),
        }
    }
    groups.sort_by_key(|group| group.iter().all(|&index| cases[index]["capacity"].is_null()));
    groups.sort_by_key(|group| group.iter().all(|&index| data["first_case"] != index));
    groups
}

/// Removes fields from a case, and returns the number of bytes that their values had.
fn remove_fields(case: &mut Value, fields: &[&str]) -> usize {
    let Some(case) = case.as_object_mut() else { return 0 };
    fields.iter().filter_map(|&field| case.remove(field)).map(|value| value.to_string().len()).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns whether each case still has a field once the data has been cut to a size.
    fn keeps(field: &str, max_bytes: usize) -> Vec<bool> {
        let detail = "x".repeat(1000);
        let case = |group: &str, capacity: Value| json!({"group": group, "capacity": capacity, "timeline": detail, "curves": detail});
        let cases = [case("a", json!(null)), case("a", json!(null)), case("b", json!({})), case("c", json!(null))];
        let mut data = json!({"first_case": 3, "cases": cases});
        leave_out_details(&mut data, max_bytes);
        assert!(data.to_string().len() <= max_bytes);
        data["cases"].as_array().unwrap().iter().map(|case| case.get(field).is_some()).collect()
    }

    #[test]
    fn the_first_case_and_the_capacities_keep_their_details_longest() {
        assert_eq!(keeps("timeline", 9000), [true; 4]);
        assert_eq!(keeps("timeline", 8000), [false, false, true, true]);
        assert_eq!(keeps("timeline", 6000), [false, false, false, true]);
        assert_eq!(keeps("curves", 5000), [true; 4]);
        assert_eq!(keeps("curves", 1500), [false, false, false, true]);
    }
}
