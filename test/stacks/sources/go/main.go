// Makes 70 and 30 calls of getppid from a goroutine, and then takes some time there.
package main

import "syscall"

var sink int

//go:noinline
func calls(count int) {
	for i := 0; i < count; i++ {
		sink += syscall.Getppid()
	}
}

//go:noinline
func seventy() { calls(70); sink++ }

//go:noinline
func thirty() { calls(30); sink++ }

//go:noinline
func spin() {
	for i := 0; i < 100000000; i++ {
		sink += i
	}
}

func main() {
	done := make(chan bool)
	go func() { seventy(); thirty(); spin(); done <- true }()
	<-done
}
