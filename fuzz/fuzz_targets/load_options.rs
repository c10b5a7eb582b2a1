//! Any text as a value of `--stages` and of `--fail-if`.
#![no_main]

use ringfetch_bench::fuzzing::{parse_condition, schedule_stages};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = parse_condition(text);
    let counts = [0.0, 1.0, 2.0, 1e3, 1e6, 1e9, 1e12, 1e18];
    let Ok((end, due_times)) = schedule_stages(text, &counts) else { return };
    assert!(due_times.is_sorted(), "{due_times:?}");
    assert!(due_times[0].is_finite() && due_times[counts.len() - 1].is_infinite());
    assert!(due_times.iter().all(|&due| due.is_infinite() || due <= end as f64), "{due_times:?}");
});
