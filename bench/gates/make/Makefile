CC = gcc
CFLAGS = -O2 -g -Wall
LDLIBS = -lsqlite3

ledger: ledger.o import.o report.o

ledger.o import.o report.o: ledger.h

check: ledger
	rm -f ledger.db
	./ledger data/*.csv
	test "$$(wc -l < report.txt)" -eq 300

.PHONY: check
