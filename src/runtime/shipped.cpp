#include "runtime/shipped.h"

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <sstream>
#include <string>
#include <utility>

#include "formats/jsonl.h"
#include "ops/registry.h"

namespace tilewright {

EmbeddedFiles shipped_files();

namespace {

std::vector<Record> winners_among(std::string rows, std::string_view origin) {
  std::vector<Record> winners;
  std::istringstream text(std::move(rows));
  RowReader reader(text, std::string(origin), Dates::any);  // the clock may be behind
  while (std::optional<Row> row = reader.next()) {
    if (row->record && row->record->won) winners.push_back(std::move(*row->record));
  }
  return winners;
}

std::string_view between(std::string_view text, std::string_view opening, char closing) {
  const std::size_t begin = text.find(opening);
  if (begin == std::string_view::npos) return text;
  text.remove_prefix(begin + opening.size());
  return text.substr(0, text.find(closing));
}

// A row's op and workload as `export` spells them, without its name and its usual sizes. Rows for
// which this is equal are of one family.
std::string family_text(std::string_view row) {
  constexpr std::array<std::string_view, 4> kLeftOut{R"("name")", R"("batch")", R"("seq)",
                                                     R"("kv_len")"};
  std::string text(between(row, R"("op": ")", '"'));
  for (const auto each : std::views::split(between(row, R"("wl": {)", '}'), ',')) {
    const std::string_view member(each.begin(), each.end());
    const auto is_named = [&](std::string_view key) { return member.find(key) <= 1; };
    if (std::ranges::none_of(kLeftOut, is_named)) text += member;
  }
  return text;
}

}  // namespace

const std::vector<Record>& ShippedWinners::records() const {
  std::call_once(parsed_, [this] {
    std::vector<Record> winners;
    for (const EmbeddedFile& file : files_) {
      std::ranges::move(winners_among(std::string(file.text), file.path),
                        std::back_inserter(winners));
    }
    records_ = std::move(winners);
  });
  return records_;
}

std::vector<Record> ShippedWinners::kin_of(const Problem& problem) const {
  std::call_once(sorted_, [this] {
    std::map<std::string, std::vector<std::string_view>> by_text;
    for (const EmbeddedFile& file : files_) {
      for (std::string_view rest = file.text; !rest.empty();) {
        const std::string_view row = rest.substr(0, std::min(rest.find('\n'), rest.size() - 1) + 1);
        by_text[family_text(row)].push_back(row);
        rest.remove_prefix(row.size());
      }
    }
    for (auto& [text, rows] : by_text) {
      const Problem first = parse_row(rows.front()).workload.problem;
      families_.push_back({find_op(first.op).kin(first), std::move(rows)});
    }
  });
  const Problem kin = find_op(problem.op).kin(problem);
  std::vector<Record> winners;
  for (const Family& family : families_) {
    if (family.kin != kin) continue;
    for (const std::string_view row : family.rows) {
      if (Record record = parse_row(row); record.won) winners.push_back(std::move(record));
    }
  }
  return winners;
}

const ShippedWinners& shipped_winners() {
  static const ShippedWinners winners(shipped_files());
  return winners;
}

}  // namespace tilewright
