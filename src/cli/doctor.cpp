#include <algorithm>

#include "cli/commands.h"
#include "cli/examination.h"
#include "cli/output.h"

namespace tilewright::cli {
namespace {

int run_doctor(int ordinal, const Shared& shared) {
  const auto [findings, machine, kernels] = examine_machine(ordinal, shared.database);
  const bool is_fine = std::ranges::all_of(findings, &Finding::is_fine);
  nlohmann::ordered_json checks = nlohmann::ordered_json::array();
  Table table({{"check"}, {"state"}, {"detail"}});
  for (const Finding& finding : findings) {
    checks.push_back(
        {{"check", finding.subject}, {"ok", finding.is_fine}, {"detail", finding.detail}});
    table.add_row({finding.subject, finding.is_fine ? "ok" : "failed", finding.detail});
    if (finding.is_fine) continue;
    checks.back()["fix"] = finding.fix;
    table.add_row({"", "fix", finding.fix});
  }
  if (shared.json) {
    print_json({{"ok", is_fine}, {"checks", checks}, {"machine", machine}, {"kernels", kernels}});
  } else {
    table.print();
  }
  return is_fine ? kDone : kFailed;
}

}  // namespace

void add_doctor_command(CommandLine& command_line) {
  const auto ordinal = std::make_shared<int>(0);
  command_line.add("doctor", "Check this machine's libraries, GPU and kernels, and name each fix")
      .option("--device", "N", *ordinal, "The GPU to check, from 0")
      .json_flag()
      .action([ordinal](const Shared& shared) { return run_doctor(*ordinal, shared); });
}

}  // namespace tilewright::cli
