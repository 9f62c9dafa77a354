// Package ledger imports sales and reports them.
package ledger

import (
	"bufio"
	"fmt"
	"net/rpc"
	"os"
	"strconv"
	"strings"
)

type Sale struct {
	Customer string
	Cents    int
}

func ImportFiles(paths []string, journalPath string) ([]Sale, error) {
	journal, err := os.Create(journalPath)
	if err != nil {
		return nil, err
	}
	defer journal.Close()
	var sales []Sale
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		rows := strings.Fields(string(text))
		for _, row := range rows {
			customer, amount, _ := strings.Cut(row, ",")
			cents, _ := strconv.Atoi(amount)
			sales = append(sales, Sale{customer, cents})
		}
		fmt.Fprintln(journal, path, len(rows))
	}
	return sales, journal.Sync()
}

func WriteReport(sales []Sale, service *rpc.Client, path string) error {
	var discounts []int
	if err := service.Call("Discounts.OfAll", sales, &discounts); err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer file.Close()
	report := bufio.NewWriter(file)
	for i, sale := range sales {
		fmt.Fprintln(report, sale.Customer, sale.Cents-discounts[i])
	}
	return report.Flush()
}
