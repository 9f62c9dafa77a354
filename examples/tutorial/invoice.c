/* Prints the total of the orders in orders.txt, at the prices in prices.txt. docs/tutorial.md finds out why it is slow. */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define MAX_ITEMS 10000

struct item {
	char name[32];
	long cents;
};

static struct item items[MAX_ITEMS];
static int item_count;

static void load_prices(void)
{
	FILE *file = fopen("prices.txt", "r");
	struct item item;

	if (!file)
		err(1, "prices.txt");
	item_count = 0;
	while (fscanf(file, "%31s %ld", item.name, &item.cents) == 2) {
		if (item_count == MAX_ITEMS)
			errx(1, "prices.txt has too many items");
		items[item_count++] = item;
	}
	fclose(file);
}

/* The price list is read when it is first needed. */
static long price_of(const char *name)
{
	bool loaded = false;

	if (!loaded) {
		load_prices();
		loaded = true;
	}
	for (int i = 0; i < item_count; i++)
		if (strcmp(items[i].name, name) == 0)
			return items[i].cents;
	errx(1, "%s has no price", name);
}

int main(void)
{
	FILE *orders = fopen("orders.txt", "r");
	char name[32];
	long quantity, cents = 0;
	int count = 0;

	if (!orders)
		err(1, "orders.txt");
	while (fscanf(orders, "%31s %ld", name, &quantity) == 2) {
		cents += quantity * price_of(name);
		count++;
	}
	fclose(orders);
	printf("%d orders, total %ld.%02ld\n", count, cents / 100, cents % 100);
	return 0;
}
