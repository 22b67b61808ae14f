//! Searches directed graphs, which are given as a list of successors for each node.

/// Returns, for each node of a graph, the lowest node of its strongly connected component, by Kosaraju's algorithm.
pub(super) fn find_components(successors: &[Vec<usize>]) -> Vec<usize> {
    let count = successors.len();
    let mut predecessors = vec![Vec::new(); count];
    let mut order = Vec::new();
    let mut visited = vec![false; count];
    for (node, others) in successors.iter().enumerate() {
        visit_in_postorder(node, successors, &mut visited, &mut order);
        for &other in others {
            predecessors[other].push(node);
        }
    }

    let mut lowest_nodes = vec![0; count];
    visited.fill(false);
    for &node in order.iter().rev() {
        let mut component = Vec::new();
        visit_in_postorder(node, &predecessors, &mut visited, &mut component);
        let lowest = component.iter().copied().min().unwrap_or(node);
        for member in component {
            lowest_nodes[member] = lowest;
        }
    }
    lowest_nodes
}

/// Appends the unvisited nodes that a node leads to, and then the node. It may recurse once for each node.
pub(super) fn visit_in_postorder(node: usize, edges: &[Vec<usize>], visited: &mut [bool], order: &mut Vec<usize>) {
    if visited[node] {
        return;
    }
    visited[node] = true;
    for &next in &edges[node] {
        visit_in_postorder(next, edges, visited, order);
    }
    order.push(node);
}
