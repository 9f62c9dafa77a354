// A call of the standard library's is inlined into two of the program's own, and those into main.
package main

import "math/bits"

var sink uint16

func inner(n uint16) uint16 { return bits.Reverse16(n) + 1 }

func outer(n uint16) uint16 { return inner(n) * 3 }

func main() {
	sink = outer(sink)
}
