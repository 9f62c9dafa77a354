// Counts and sorts made-up words, for so many rounds.
#include <algorithm>
#include <map>
#include <string>
#include <vector>

int main(int, char **argv) {
  size_t total = 0;
  for (int round = std::stoi(argv[1]); round > 0; round--) {
    std::map<std::string, int> counts;
    for (long i = 0; i < 200000; i++) counts["a rather long word " + std::to_string(i * 7919 % 100003)]++;
    std::vector<std::pair<std::string, int>> rows(counts.rbegin(), counts.rend());
    std::sort(rows.begin(), rows.end());
    total += rows.size();
  }
  return total == 0;
}
