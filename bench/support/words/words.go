// Counts and sorts made-up words, for so many rounds.
package main

import (
	"fmt"
	"os"
	"sort"
	"strconv"
)

func main() {
	rounds, _ := strconv.Atoi(os.Args[1])
	for ; rounds > 0; rounds-- {
		counts := map[string]int{}
		for i := 0; i < 200000; i++ {
			counts[fmt.Sprint("a rather long word ", i*7919%100003)]++
		}
		var rows []string
		for word := range counts {
			rows = append(rows, word)
		}
		sort.Strings(rows)
	}
}
