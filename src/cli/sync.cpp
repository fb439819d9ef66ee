#include "cli/commands.h"

namespace tilewright::cli {

void add_sync_command(CommandLine& /*command_line*/) {}

}  // namespace tilewright::cli
