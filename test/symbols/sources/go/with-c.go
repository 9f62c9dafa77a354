package main

// static int twice(int n) { return 2 * n; }
import "C"

func init() { sink = int(C.twice(2)) }
