//! Divides the matrices of a matmul op among tasks, and runs them all in one parallel loop.

use std::ops::Range;

use super::{
    activations::ActivationView,
    epilogue::MatmulOutput,
    float_matmul,
    integer_input::{IntegerInputMemory, RoundInputKernel},
    integer_matmul,
    launcher::KernelLauncher,
    matmul_task::{MatmulTask, SINGLE_ROW_PANELS},
    pack::{PackedMatrix, PackedWeights},
    simd::InputWidth,
    tile::split_evenly,
};
use crate::engine::{
    config::Precision,
    program::{Matmul, Op, Program},
};

/// Each thread gets about this many tasks, which is enough to even out a thread that is slowed down.
const TASKS_PER_THREAD: usize = 16;
/// With one row, a thread gets fewer and longer tasks, as each task waits for its first weights from memory.
const SINGLE_ROW_TASKS_PER_THREAD: usize = 4;

/// One packed matrix with the rows that meet it. It is a segment of a weight, or a chosen expert.
pub(super) struct MatmulPart<'a> {
    pub op: &'a Matmul,
    pub matrix: &'a PackedMatrix,
    pub rows: Range<usize>,
}

/// Runs the `Matmul` ops and the `ExpertMatmul` ops of a step.
pub(super) struct MatmulKernel<'a> {
    pub weights: &'a PackedWeights,
    /// The views of all the program's buffers.
    pub views: &'a [ActivationView<'a>],
    pub program: &'a Program,
    pub precision: Precision,
}

/// The panels of a part that one task computes.
struct PlannedTask<'a> {
    part: &'a MatmulPart<'a>,
    panels: Range<usize>,
}

impl MatmulKernel<'_> {
    /// # Safety
    /// The op has passed `Program::validate`, and its weights were packed for the launcher's instruction set. The parts
    /// either all have all the rows of the op's buffers, or follow each other through those rows.
    pub unsafe fn launch(
        &self,
        parts: &[MatmulPart],
        launcher: &mut KernelLauncher,
        integer_inputs: &mut [IntegerInputMemory; 2],
    ) {
        let Some(last_part) = parts.last() else { return };
        let isa = launcher.isa();
        let input = self.views[last_part.op.input];
        let is_sensitive = self.is_sensitive(last_part.op);
        let input_width = |part: &MatmulPart| match self.precision {
            Precision::Fp16 => integer_matmul::input_width(part.matrix.format, is_sensitive, isa),
            Precision::Fp32 => None,
        };

        let rounded = integer_inputs.each_mut().map(|memory| memory.view(last_part.rows.end, input.width));
        for width in [InputWidth::Bits8, InputWidth::Bits16] {
            if parts.iter().any(|part| input_width(part) == Some(width)) {
                let mut row_groups: Vec<Range<usize>> = parts.iter().map(|part| part.rows.clone()).collect();
                row_groups.dedup();
                let kernel = RoundInputKernel { input, output: rounded[width as usize], row_groups: &row_groups };
                // SAFETY: the groups follow each other through the input's rows, and `view` has checked the room.
                unsafe { launcher.launch_integer(&kernel, width) };
            }
        }

        let tasks = Self::plan_tasks(parts, launcher.threads());
        launcher.run_tasks(tasks.len(), &|index| {
            let PlannedTask { part, panels } = &tasks[index];
            let task = self.task(part, panels.clone());
            // SAFETY: no two tasks have the same panels and rows, and the input was rounded if any part needs that.
            unsafe {
                match input_width(part) {
                    Some(width) => {
                        integer_matmul::run_task(&task, rounded[width as usize].group(&part.rows), width, isa)
                    }
                    None => float_matmul::run_task(&task, isa),
                }
            }
        });
    }

    /// Returns whether inputs of 8 bits would cost this matmul much accuracy.
    ///
    /// A buffer that stays in f32, as a gated MLP's product does, has outliers that would drown its small values.
    /// And attention's softmax magnifies any error in the queries and the keys.
    fn is_sensitive(&self, op: &Matmul) -> bool {
        // All layers have their queries and keys in the same buffer.
        let qkv = self.program.ops.iter().find_map(|op| if let Op::Rope(rope) = op { Some(rope.qkv) } else { None });
        self.program.buffers[op.input].is_f32 || qkv == Some(op.output)
    }

    /// Gives each part its share of the tasks.
    fn plan_tasks<'b>(parts: &'b [MatmulPart], threads: usize) -> Vec<PlannedTask<'b>> {
        let all_panels: usize = parts.iter().map(|part| part.matrix.panels.len()).sum();
        let mut tasks = Vec::new();
        for part in parts {
            let is_single_row = part.rows.len() == 1;
            let has_panels_to_spare = all_panels >= 2 * SINGLE_ROW_PANELS * threads;
            let panels_per_unit = if is_single_row && has_panels_to_spare { SINGLE_ROW_PANELS } else { 1 };
            let tasks_per_thread = if is_single_row { SINGLE_ROW_TASKS_PER_THREAD } else { TASKS_PER_THREAD };

            let panel_count = part.matrix.panels.len();
            let unit_count = panel_count.div_ceil(panels_per_unit);
            let task_count = unit_count.min((threads * tasks_per_thread * panel_count).div_ceil(all_panels));
            tasks.extend((0..task_count).map(|index| {
                let units = split_evenly(unit_count, task_count, index);
                PlannedTask {
                    part,
                    panels: units.start * panels_per_unit..panel_count.min(units.end * panels_per_unit),
                }
            }));
        }
        tasks
    }

    fn task<'b>(&'b self, part: &'b MatmulPart, panels: Range<usize>) -> MatmulTask<'b> {
        let MatmulPart { op, matrix, rows } = part;
        let view = |buffer: usize| self.views[buffer].skip_rows(rows.start);
        MatmulTask {
            matrix,
            weights: self.weights.panels(matrix),
            panels,
            depth: op.weight.columns(),
            rows: rows.len(),
            input: view(op.input),
            output: MatmulOutput { epilogue: op.epilogue, output: view(op.output), gate: op.gate().map(view) },
        }
    }
}
