// Each function's calls and returns are known: see matrix.test.js.
package main

import "sync"

//go:noinline
func m_panics(x int) int {
	if x%10 == 0 {
		panic("tenth")
	}
	return x
}

//go:noinline
func m_recovers(x int) int {
	defer func() { _ = recover() }()
	return m_panics(x)
}

// Its frames make each goroutine's stack grow, and so move, several times.
//
//go:noinline
func m_deep(n int) int {
	var frame [64]int
	frame[n%64] = n
	if n == 0 {
		return 0
	}
	return m_deep(n-1) + frame[n%63]
}

func main() {
	var done sync.WaitGroup
	for i := 0; i < 100; i++ {
		m_recovers(i)
	}
	for i := 0; i < 4; i++ {
		done.Add(1)
		go func() { m_deep(299); done.Done() }()
	}
	done.Wait()
}
