// Each kind of function whose name differs between rustc's manglings. main calls each ten times for each instance.
use std::hint::black_box;

mod db {
    use std::hint::black_box;

    pub struct Conn;
    pub struct Pool<T>(pub T);

    #[inline(never)]
    pub fn query<T>(x: T) -> T {
        black_box(x)
    }

    impl Conn {
        #[inline(never)]
        pub fn ping(&self) -> u32 {
            black_box(1)
        }
    }

    impl<T> Pool<T> {
        #[inline(never)]
        pub fn get<U>(&self, x: U) -> U {
            black_box(x)
        }
    }

    pub trait Close {
        #[inline(never)]
        fn close(&self) -> u32 {
            black_box(2)
        }
    }

    impl Close for Conn {}

    impl<T: Copy> Clone for Pool<T> {
        #[inline(never)]
        fn clone(&self) -> Self {
            Pool(black_box(self.0))
        }
    }
}

mod net {
    impl crate::db::Conn {
        #[inline(never)]
        pub fn send(&self) -> u32 {
            std::hint::black_box(3)
        }
    }
}

fn main() {
    use db::Close;
    let step = |i: u32| i + 1;
    for i in 0..10 {
        db::query(step(i));
        db::query(black_box as fn(u8) -> u8);
        db::Pool(1u8).get(i);
        db::Pool(Some(1u16)).clone().get(i);
        db::Conn.ping();
        db::Conn.close();
        db::Conn.send();
    }
}
