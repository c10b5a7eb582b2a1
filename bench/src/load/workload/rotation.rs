//! Which target, and which data row, each position of the workload has.
//!
//! A round has one slot for each unit of weight, and a target owns consecutive slots. A stride near
//! the golden ratio of the round visits each slot once and interleaves the targets evenly. No state
//! is kept, so shards share nothing but the position.

use anyhow::{Context, Result};

/// Consecutive targets of equal weight, which all read a data row or all do not. A file without
/// weights therefore takes no memory for each target.
#[derive(Clone, Copy, Default)]
struct Group {
    first_target: u32,
    first_slot: u32,
    /// How many earlier slots of the round read a row.
    first_row: u32,
}

#[derive(Default)]
pub(super) struct RotationBuilder {
    groups: Vec<Group>,
    end: Group,
    /// The last target's weight, and whether it reads a row.
    last_target: Option<(u32, bool)>,
    /// The greatest common divisor of the weights.
    divisor: u32,
}

pub(super) struct Rotation {
    /// The last entry only marks the end of the round.
    groups: Vec<Group>,
    slot_count: u64,
    row_slot_count: u64,
    stride: u64,
}

impl RotationBuilder {
    pub(super) fn add_target(&mut self, weight: u32, reads_row: bool) -> Result<()> {
        if self.last_target.replace((weight, reads_row)) != Some((weight, reads_row)) {
            self.groups.push(self.end);
            self.divisor = compute_gcd(self.divisor, weight);
        }
        self.end.first_slot = (self.end.first_slot.checked_add(weight))
            .with_context(|| format!("the sum of the weights is over the limit of {}", u32::MAX))?;
        self.end.first_row += if reads_row { weight } else { 0 };
        self.end.first_target += 1;
        Ok(())
    }

    /// There must be at least one target.
    pub(super) fn build(mut self) -> Rotation {
        self.groups.push(self.end);
        for group in &mut self.groups {
            group.first_slot /= self.divisor;
            group.first_row /= self.divisor;
        }
        let slot_count = self.end.first_slot / self.divisor;
        // Equal weights keep the order of the file.
        let has_equal_weights = slot_count == self.end.first_target;
        let golden_stride = (f64::from(slot_count) / std::f64::consts::GOLDEN_RATIO).round() as u32;
        let mut stride = if has_equal_weights { 1 } else { golden_stride };
        while compute_gcd(stride, slot_count) != 1 {
            stride += 1;
        }
        Rotation {
            groups: self.groups,
            slot_count: slot_count.into(),
            row_slot_count: (self.end.first_row / self.divisor).into(),
            stride: stride.into(),
        }
    }
}

impl Rotation {
    /// The index of the target at `position`. If that target reads a row, the second value numbers
    /// the request among all those that do.
    #[inline]
    pub(super) fn select_target(&self, position: u64) -> (usize, u64) {
        if self.slot_count == 1 {
            return (0, position);
        }
        let (round, mut slot) = (position / self.slot_count, position % self.slot_count);
        if self.stride > 1 {
            slot = slot * self.stride % self.slot_count;
        }
        let index = self.groups.partition_point(|group| u64::from(group.first_slot) <= slot);
        let (group, next) = (self.groups[index - 1], self.groups[index]);
        let weight =
            (next.first_slot - group.first_slot) / (next.first_target - group.first_target);
        let offset = slot as u32 - group.first_slot;
        let row_ordinal = match self.row_slot_count == self.slot_count {
            true => position,
            false => round * self.row_slot_count + u64::from(group.first_row + offset),
        };
        ((group.first_target + offset / weight) as usize, row_ordinal)
    }

    /// The number of positions in which `row_count` rows are all read.
    pub(super) fn count_positions_for_rows(&self, row_count: u64) -> u64 {
        row_count.div_ceil(self.row_slot_count.max(1)) * self.slot_count
    }
}

fn compute_gcd(left: u32, right: u32) -> u32 {
    if right == 0 { left } else { compute_gcd(right, left % right) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_rotation(targets: &[(u32, bool)]) -> Rotation {
        let mut builder = RotationBuilder::default();
        targets
            .iter()
            .for_each(|&(weight, reads_row)| builder.add_target(weight, reads_row).unwrap());
        builder.build()
    }

    #[test]
    fn whole_rounds_have_exact_shares_and_read_each_row_once() {
        let mut rng = fastrand::Rng::with_seed(16);
        for _ in 0..500 {
            let targets: Vec<_> =
                (0..rng.usize(1..9)).map(|_| (rng.u32(1..7), rng.bool())).collect();
            let rotation = build_rotation(&targets);
            let total_weight: u32 = targets.iter().map(|(weight, _)| weight).sum();
            let (mut counts, mut rows) = (vec![0; targets.len()], Vec::new());
            for position in 0..u64::from(3 * total_weight) {
                let (target_index, row_ordinal) = rotation.select_target(position);
                counts[target_index] += 1;
                rows.extend(targets[target_index].1.then_some(row_ordinal));
            }
            assert!(
                counts.into_iter().eq(targets.iter().map(|(weight, _)| 3 * weight)),
                "{targets:?}"
            );
            rows.sort_unstable();
            assert!(rows.iter().copied().eq(0..rows.len() as u64), "{targets:?}: {rows:?}");
        }
    }

    #[test]
    fn large_weights_are_interleaved() {
        let rotation = build_rotation(&[(700_001, false), (200_000, false), (100_000, false)]);
        for start in [0, 500_000, u64::MAX - 100] {
            let targets = (start..start + 100).map(|position| rotation.select_target(position).0);
            let first_target_count = targets.filter(|&index| index == 0).count();
            assert!(first_target_count.abs_diff(70) <= 3, "{first_target_count} from {start}");
        }
    }
}
