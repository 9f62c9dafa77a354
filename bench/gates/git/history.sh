#!/bin/sh
# Makes a repository of a file for each sale, changes it five times, and packs it.
set -eu
data=$PWD/data
repository=$(mktemp -d)
trap 'rm -rf "$repository"' EXIT
cd "$repository"

git init -q -b main
git config user.name Ledger
git config user.email ledger@example.com
mkdir sales
cp -r "$data" days
cat days/*.csv | split -l 1 -d -a 3 - sales/
git add sales
git add days
git commit -q -m "Import the sales"

for round in 1 2 3 4 5; do
  for file in sales/0"$round"?; do echo "refund,$round" >>"$file"; done
  git status --short
  git commit -q -a -m "Refund, round $round"
done

git log --stat >.git/log.txt
git ls-tree -r --object-only HEAD sales >.git/objects.txt
git cat-file --batch-check --buffer <.git/objects.txt >.git/sizes.txt
git gc -q
git fsck
