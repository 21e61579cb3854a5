//! Folds over window frames.

use std::ops::Range;

/// Frames up to this long are folded from left to right, which rounds a sum of doubles exactly as Spark does.
const SHORT_FRAME_ROWS: usize = 32;

/// Folds the states of each frame's rows with an associative function, in constant time per row on average.
/// Neither end of the frames may move back.
pub fn slide<S: Copy>(
    frames: &[Range<usize>],
    state_of_row: impl Fn(usize) -> Option<S>,
    combine: impl Fn(S, S) -> S,
) -> Vec<Option<S>> {
    let merge = |left: Option<S>, right: Option<S>| match (left, right) {
        (Some(left), Some(right)) => Some(combine(left, right)),
        _ => left.or(right),
    };
    // `suffixes[n]` folds the n + 1 rows before `middle`, and `tail` folds the rows from there to `end`.
    let (mut suffixes, mut middle, mut tail, mut end) = (Vec::new(), 0, None, 0);
    let fold = |frame: &Range<usize>| {
        if frame.start > middle {
            suffixes.clear();
            if frame.start >= end || frame.len() <= SHORT_FRAME_ROWS {
                (middle, end) = (frame.start, frame.start);
            } else {
                (frame.start..end)
                    .rev()
                    .for_each(|row| suffixes.push(merge(state_of_row(row), suffixes.last().copied().flatten())));
                middle = end;
            }
            tail = None;
        }
        tail = (end..frame.end).fold(tail, |tail, row| merge(tail, state_of_row(row)));
        end = frame.end;
        merge((middle - frame.start).checked_sub(1).and_then(|index| suffixes[index]), tail)
    };
    frames.iter().map(fold).collect()
}
