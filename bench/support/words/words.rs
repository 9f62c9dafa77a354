// Counts and sorts made-up words, for so many rounds.
use std::collections::BTreeMap;

fn main() {
    for _ in 0..std::env::args().nth(1).unwrap().parse::<u32>().unwrap() {
        let mut counts = BTreeMap::new();
        for i in 0..200_000u64 {
            *counts.entry(format!("a rather long word {}", i * 7919 % 100_003)).or_insert(0) += 1;
        }
        let mut rows: Vec<_> = counts.into_iter().rev().collect();
        rows.sort();
        assert!(!rows.is_empty());
    }
}
