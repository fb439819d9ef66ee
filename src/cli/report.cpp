#include "cli/commands.h"

namespace tilewright::cli {

void add_report_command(CommandLine& /*command_line*/) {}

}  // namespace tilewright::cli
