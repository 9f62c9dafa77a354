CFLAGS = -g -Wall

all: invoice prices.txt orders.txt

prices.txt:
	awk 'BEGIN { for (i = 0; i < 3000; i++) print "item" i, 100 + i * 37 % 900 }' > $@

orders.txt:
	awk 'BEGIN { for (i = 0; i < 1000; i++) print "item" (i * 7 % 3000), 1 + i % 5 }' > $@
