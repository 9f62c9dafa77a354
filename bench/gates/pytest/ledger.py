import csv
import os
import sqlite3


def connect(path):
    db = sqlite3.connect(path)
    db.execute("create table sales(id integer primary key, customer text, cents integer)")
    return db


def import_files(db, paths, journal_path):
    with db, open(journal_path, "w") as journal:
        for path in paths:
            with open(path, newline="") as file:
                rows = list(csv.reader(file))
            db.executemany("insert into sales(customer, cents) values(?, ?)", rows)
            print(path, len(rows), file=journal, flush=True)
        os.fsync(journal)


def write_report(db, path):
    with open(path, "w") as report:
        for sale, cents in db.execute("select id, cents from sales order by id").fetchall():
            report.write(f"{sale} {cents}\n")
