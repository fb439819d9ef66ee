#include "report/report.h"

#include <memory>
#include <system_error>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/output_file.h"
#include "cli/row_filter.h"
#include "core/log.h"

namespace tilewright::cli {
namespace {

struct Options {
  std::string output;
  std::string note;
  RowFilter filter;
};

int run_report(Options& options, const Shared& shared) {
  if (options.output.empty()) {
    throw Error(ErrorKind::usage, "give the page's file with -o FILE, or -o - for stdout");
  }
  if (std::error_code absent; equivalent(shared.database, options.output, absent)) {
    throw Error(ErrorKind::usage, "'{}' is the store; write the page elsewhere", options.output);
  }
  const Store store(shared.database, Store::Access::read);
  const std::string page = report::render(store, options.filter.selection(false), options.note);
  if (options.output == "-") {
    print_line(page);
  } else {
    replace_file(options.output, page);
    logger().info("wrote {} ({} KB)", options.output, page.size() / 1000);
  }
  return kDone;
}

}  // namespace

void add_report_command(CommandLine& command_line) {
  auto options = std::make_shared<Options>();
  Command command = command_line.add("report", "Write the results as one self-contained HTML page");
  command.option("-o,--output", "FILE", options->output, "The page's file; - is stdout")
      .option("--note", "TEXT", options->note, "A line to show under the title");
  options->filter.declare(command);
  command.action([options](const Shared& shared) { return run_report(*options, shared); });
}

}  // namespace tilewright::cli
