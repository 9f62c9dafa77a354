// Known numbers of calls, while stacks grow, goroutines are preempted and nil is dereferenced.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
)

//go:noinline
func counted(x int) int { return x*1000003 + 1 }

//go:noinline
func countedDeep(depth int) int {
	var frame [64]int
	if depth > 0 {
		frame[depth%64] = countedDeep(depth-1) + 1
	}
	return frame[depth%64]
}

// Its first instruction faults for nil.
//
//go:noinline
func countedLoad(p *int) int { return *p + 1000003 }

func panics(p *int) (did bool) {
	defer func() { did = recover() != nil }()
	countedLoad(p)
	return
}

func stopsSoFar() int64 {
	const thread = 1
	var usage syscall.Rusage
	syscall.Getrusage(thread, &usage)
	return usage.Nvcsw
}

// Makes 1,100 calls, and tells how often the last 1,000 stopped.
func heat() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before int64
	for i := -100; i < 1000; i++ {
		if i == 0 {
			before = stopsSoFar()
		}
		syscall.Getppid()
	}
	fmt.Fprintf(os.Stderr, "call_stops=%d\n", stopsSoFar()-before)
}

func main() {
	var calls int
	fmt.Sscan(os.Args[1], &calls)
	heat()
	var results [4]struct{ sum, depth, panics int }
	var group sync.WaitGroup
	for g := range results {
		group.Add(1)
		result := &results[g]
		go func() {
			defer group.Done()
			result.depth = countedDeep(99)
			for i := 0; i < calls; i++ {
				result.sum += counted(i) & 0xff
			}
			for i := 0; i < 20; i++ {
				syscall.Getppid()
				if panics(nil) && !panics(&i) {
					result.panics++
				}
			}
		}()
	}
	// Each collection preempts the running goroutines with a signal, and walks their stacks.
	for i := 0; i < 10; i++ {
		runtime.GC()
	}
	group.Wait()
	fmt.Println(results)
	fmt.Println("done")
}
