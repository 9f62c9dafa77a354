// Functions with known counts. It imports nothing, so that it builds quickly.
package main

type conn struct{ sent int }

var sink int

//go:noinline
func work(n int) {
	for i := 0; i < 500000; i++ {
		sink += i ^ n
	}
}

//go:noinline
func (c *conn) send(n int) { c.sent += n }

func main() {
	c := &conn{}
	for i := 0; i < 100; i++ {
		work(i)
		c.send(i)
		c.send(i)
	}
}
