#include "formats/comparison.h"

#include <algorithm>
#include <tuple>

#include "formats/suite.h"

namespace tilewright {

void Comparison::add(const Row& row, const std::string& file) {
  Summary summary = row.summary;
  std::string shape = summary.problem_key;
  std::int64_t finished_us = 0;
  if (const auto& record = row.record) {
    // A config is timed from the host only once it has won.
    if (!record->won && !record->is_baseline() && record->timing != Timing::host) return;
    summary.implementation = implementation_name(*record, /*is_winner=*/true);
    shape = spell_out(record->workload.problem, record->workload.conditions);
    if (record->final) finished_us = record->final->finished_us;
  }

  const std::array labels{&summary.implementation, &summary.gpu.name, &summary.run};
  const std::string column = side_ == Side::file ? file : *labels.at(static_cast<int>(side_));
  const std::string order =
      side_ == Side::file ? fmt::format("{:09}", order_of_column_.size()) : summary.timestamp;
  std::string& earliest = order_of_column_.try_emplace(column, order).first->second;
  earliest = std::min(earliest, order);

  const Line line{shape, summary.timing, side_ == Side::gpu ? "" : summary.gpu.name,
                  side_ == Side::impl ? "" : summary.implementation};
  Summary& cell = lines_[line].try_emplace(column, summary).first->second;
  std::int64_t& cell_finished_us = final_of_cell_[{line, column}];
  if (std::tie(finished_us, summary.timestamp) >= std::tie(cell_finished_us, cell.timestamp)) {
    cell = std::move(summary);
    cell_finished_us = finished_us;
  }
}

std::vector<std::string> Comparison::columns() const {
  std::vector<std::string> columns;
  columns.reserve(order_of_column_.size());
  for (const auto& [column, order] : order_of_column_) columns.push_back(column);
  std::ranges::stable_sort(columns, {},
                           [&](const std::string& column) { return order_of_column_.at(column); });
  return columns;
}

bool is_regression(const Summary& reference, const Summary& candidate, double tolerance) {
  if (!reference.is_correct) return false;
  if (!candidate.is_correct) return true;
  if (!reference.median_ms || !candidate.median_ms) return false;
  const double loss = *candidate.median_ms - *reference.median_ms;
  return loss > tolerance * *reference.median_ms && loss > reference.iqr_ms + candidate.iqr_ms;
}

}  // namespace tilewright
