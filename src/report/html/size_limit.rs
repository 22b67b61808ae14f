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
