#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/command_line.h"
#include "formats/suite.h"

namespace tilewright::cli {

// Each is in the file of its name.
void add_tune_command(CommandLine& command_line);
void add_query_command(CommandLine& command_line);
void add_bench_command(CommandLine& command_line);
void add_compile_command(CommandLine& command_line);
void add_export_command(CommandLine& command_line);
void add_import_command(CommandLine& command_line);
void add_compare_command(CommandLine& command_line);
void add_prune_command(CommandLine& command_line);
void add_gpus_command(CommandLine& command_line);
void add_doctor_command(CommandLine& command_line);
void add_replay_command(CommandLine& command_line);
void add_report_command(CommandLine& command_line);
void add_serve_command(CommandLine& command_line);
void add_sync_command(CommandLine& command_line);

// suite_from_words(), with each refused workload logged.
Suite read_workloads(const std::vector<std::string>& words);

// Runs `act` on each workload. One that throws an Error is logged and the others go on, unless the
// machine or the store is at fault. Returns the exit status, which counts refused workloads too.
int for_each_workload(const Suite& suite, const std::function<void(const Workload&)>& act);

}  // namespace tilewright::cli
