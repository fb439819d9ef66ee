#include "cli/row_filter.h"

#include "formats/suite.h"
#include "runtime/gpu_names.h"

namespace tilewright::cli {

void RowFilter::declare(Command& command) {
  command.option("--gpu", "NAME", gpu_, "Only this GPU: its name, or one word of it")
      .option("--suite", "SUITE", suite_, "Only this suite's problems")
      .timing_option(timing_, "Only rows timed this way; `bench --timing host` makes host ones");
}

Store::Selection RowFilter::selection(bool only_winners) {
  if (!suite_.empty()) {
    const Suite suite = load_suite(suite_);
    if (!suite.errors.empty()) throw Error(ErrorKind::usage, "{}", suite.errors.front());
    for (const Workload& workload : suite.workloads) problem_keys_.insert(workload.problem.key());
  }
  return {only_winners, timing_, [this](const std::string& problem_key, const Gpu& gpu) {
            return (suite_.empty() || problem_keys_.contains(problem_key)) &&
                   (gpu_.empty() || names_gpu(gpu_, gpu.name));
          }};
}

bool is_selected(const Store::Selection& selection, const Summary& row) {
  return selection.timing.value_or(row.timing) == row.timing &&
         selection.accepts(row.problem_key, row.gpu);
}

}  // namespace tilewright::cli
