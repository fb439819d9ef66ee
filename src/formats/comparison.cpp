#include "formats/comparison.h"

#include <algorithm>
#include <utility>

#include "formats/suite.h"

namespace tilewright {

void Comparison::add(const Row& row, const std::string& file) {
  const Summary& summary = row.summary;
  Line line{summary.problem_key, summary.timing, summary.gpu.name, summary.implementation};
  if (const auto& record = row.record) {
    if (impossible_time(*record)) return;
    line.implementation = implementation_name(*record, /*is_winner=*/true);
    line.shape = spell_out(record->workload.problem, record->workload.conditions);
  }
  int& most_sms = most_sms_[summary.gpu.name];
  most_sms = std::max(most_sms, summary.gpu.sm_count);

  Place place{std::move(line), summary.gpu.sm_count, side_ == Side::run ? summary.run : ""};
  // A mere candidate dates its column only if no other row does.
  const bool is_candidate = row.record && row.record->timing == Timing::device &&
                            !row.record->won && !row.record->is_baseline();
  std::string order = (is_candidate ? "~" : "") + summary.timestamp;
  if (side_ == Side::file) {
    place.source = file;
    order = fmt::format("{:09}", file_numbers_.emplace(file, file_numbers_.size()).first->second);
  }
  Gathered& gathered =
      places_.try_emplace(place, Gathered{NewestResult(horizon_), order}).first->second;
  gathered.order = std::min(gathered.order, order);
  gathered.newest.add(row, std::move(place.line.implementation));
}

// A foreign row gives no SM count, and is taken for the whole card's.
std::string Comparison::gpu_label(const Place& place) const {
  const std::string& name = place.line.gpu;
  const bool is_whole = place.sm_count == 0 || place.sm_count == most_sms_.at(name);
  return is_whole ? name : fmt::format("{} ({} SMs)", name, place.sm_count);
}

std::string Comparison::column_of(const Place& place) const {
  if (side_ == Side::gpu) return gpu_label(place);
  return side_ == Side::impl ? place.line.implementation : place.source;
}

std::map<Comparison::Line, Comparison::Cells> Comparison::lines() const {
  std::map<Line, Cells> lines;
  for (const auto& [place, gathered] : places_) {
    const Result* result = gathered.newest.get();
    if (result == nullptr) continue;
    Line line = place.line;
    line.gpu = side_ == Side::gpu ? "" : gpu_label(place);
    if (side_ == Side::impl) line.implementation.clear();
    Result& cell = lines[line].try_emplace(column_of(place), *result).first->second;
    if (gathered.newest.is_newer(*result, cell)) cell = *result;
  }
  return lines;
}

std::vector<std::string> Comparison::columns() const {
  std::map<std::string, std::string> order_of_column;
  for (const auto& [place, gathered] : places_) {
    if (gathered.newest.get() == nullptr) continue;
    std::string& earliest = order_of_column.emplace(column_of(place), gathered.order).first->second;
    earliest = std::min(earliest, gathered.order);
  }
  std::vector<std::string> columns;
  columns.reserve(order_of_column.size());
  for (const auto& [column, order] : order_of_column) columns.push_back(column);
  std::ranges::stable_sort(columns, {},
                           [&](const std::string& column) { return order_of_column.at(column); });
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
