import { open, readFile, writeFile } from "node:fs/promises";

export async function importFiles(paths, journalPath) {
  const journal = await open(journalPath, "w");
  const sales = [];
  try {
    for (const path of paths) {
      const rows = (await readFile(path, "utf8")).trim().split("\n");
      for (const [customer, cents] of rows.map((row) => row.split(","))) sales.push({ customer, cents: Number(cents) });
      await journal.write(`${path} ${rows.length}\n`);
    }
    await journal.sync();
  } finally {
    await journal.close();
  }
  return sales;
}

/** The discount of each customer, from the service at `url`. */
export async function discounts(url, customers) {
  const response = await fetch(url, { method: "POST", body: JSON.stringify(customers) });
  return response.json();
}

export async function writeReport(sales, url, path) {
  const customers = sales.map((sale) => sale.customer);
  const off = await discounts(url, customers);
  const lines = sales.map(({ customer, cents }, i) => `${customer} ${cents - off[i]}\n`);
  await writeFile(path, lines.join(""));
}
