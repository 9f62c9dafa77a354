// Each function's calls and returns are known: see matrix.test.js.
use std::panic;
use std::ptr::{read_volatile, write_volatile};

static mut SINK: u32 = 0;

#[inline(never)]
fn m_panics(x: u32) -> u32 {
    if x % 10 == 0 {
        panic!("tenth");
    }
    unsafe { write_volatile(&mut SINK, x) };
    x
}

#[inline(never)]
fn m_deep(n: u32) -> u32 {
    if n > 0 {
        let below = m_deep(n - 1);
        unsafe { write_volatile(&mut SINK, below) };
    }
    unsafe { read_volatile(&SINK) }
}

fn main() {
    panic::set_hook(Box::new(|_| {}));
    for i in 0..100 {
        let _ = panic::catch_unwind(|| m_panics(i));
    }
    m_deep(299);
}
