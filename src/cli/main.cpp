#include <csignal>

#include "cli/commands.h"
#include "cli/serve.h"

int main(int argc, char** argv) {
  namespace cli = tilewright::cli;
  // A write past `ulimit -f` then fails as on a full disk, and is cleared up after.
  std::signal(SIGXFSZ, SIG_IGN);
  if (const auto status = cli::run_if_task({argv, argv + argc})) return *status;
  cli::CommandLine command_line;
  for (const auto add : {cli::add_tune_command, cli::add_query_command, cli::add_bench_command,
                         cli::add_compile_command, cli::add_export_command, cli::add_import_command,
                         cli::add_compare_command, cli::add_prune_command, cli::add_gpus_command,
                         cli::add_doctor_command, cli::add_replay_command, cli::add_report_command,
                         cli::add_serve_command, cli::add_sync_command}) {
    add(command_line);
  }
  return command_line.run(argc, argv);
}
