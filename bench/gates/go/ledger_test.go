package ledger

import (
	"bytes"
	"net/http/httptest"
	"net/rpc"
	"os"
	"path/filepath"
	"testing"
)

type Discounts struct{}

func (Discounts) Of(sale Sale, discount *int) error {
	*discount = sale.Cents / 10
	return nil
}

func (d Discounts) OfAll(sales []Sale, discounts *[]int) error {
	*discounts = make([]int, len(sales))
	for i, sale := range sales {
		d.Of(sale, &(*discounts)[i])
	}
	return nil
}

func startService(t *testing.T) *rpc.Client {
	handler := rpc.NewServer()
	handler.Register(Discounts{})
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	service, err := rpc.DialHTTP("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { service.Close() })
	return service
}

func TestReportHasEverySale(t *testing.T) {
	t.Parallel()
	directory := t.TempDir()
	paths, _ := filepath.Glob("data/*.csv")
	sales, err := ImportFiles(paths, filepath.Join(directory, "journal.txt"))
	if err != nil {
		t.Fatal(err)
	}
	report := filepath.Join(directory, "report.txt")
	if err := WriteReport(sales, startService(t), report); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(report)
	if lines := bytes.Count(text, []byte("\n")); lines != 300 {
		t.Fatalf("the report has %d lines", lines)
	}
}

func TestMissingFileIsAnError(t *testing.T) {
	t.Parallel()
	if _, err := ImportFiles([]string{"missing.csv"}, os.DevNull); !os.IsNotExist(err) {
		t.Fatal(err)
	}
}
