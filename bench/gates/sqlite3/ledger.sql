.open --new ledger.db
create table sales(customer text, cents integer);

-- The shell has no loops, so a query writes the commands for each file.
.once import.sql
select '.import --csv ' || name || ' sales' from fsdir('data') where name like '%.csv' order by name;
begin;
.read import.sql
commit;

create table history as
  with recursive days(day) as (select 1 union all select day + 1 from days where day < 120)
  select day, customer, cents + abs(random() % 100) cents from days, sales;
create index history_by_customer on history(customer, day);
delete from history where day % 7 = 0;
vacuum;

.once report.txt
select rowid, cents from sales;
.once totals.txt
select customer, sum(cents) from history group by customer;
