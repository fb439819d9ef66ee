#include "cli/commands.h"

#include "cli/output.h"
#include "core/log.h"

namespace tilewright::cli {

Suite read_workloads(const std::vector<std::string>& words) {
  Suite suite = suite_from_words(words);
  for (const std::string& error : suite.errors) logger().error("{}", error);
  return suite;
}

int for_each_workload(const Suite& suite, const std::function<void(const Workload&)>& act) {
  int status = suite.errors.empty() ? kDone : kFailed;
  for (const Workload& workload : suite.workloads) {
    try {
      act(workload);
    } catch (const Error& error) {
      const bool is_alone = suite.workloads.size() == 1 && suite.errors.empty();
      if (is_alone || error.kind() == ErrorKind::unavailable ||
          error.kind() == ErrorKind::storage) {
        throw;
      }
      log_error(error, workload.name);
      status = kFailed;
    }
  }
  return status;
}

}  // namespace tilewright::cli
