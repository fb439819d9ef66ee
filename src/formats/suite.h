#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/workload.h"

namespace tilewright {

inline constexpr std::size_t kMaxSuiteBytes = std::size_t{1} << 20;

struct Suite {
  std::vector<Workload> workloads;
  // A line for each workload that was refused: "FILE:LINE: why". The others still stand.
  std::vector<std::string> errors;
};

// `origin` names the JSON in errors. Throws ErrorKind::usage if it is no suite at all. Only with a
// `folder` may a workload name a file, whose path starts there.
Suite parse_suite(std::string_view json, const std::string& origin,
                  const std::optional<std::string>& folder = {});

// A shipped suite of that name, else a file.
Suite load_suite(const std::string& name_or_path);

std::vector<std::string> shipped_suite_names();

// The words that ask for it on the command line: "attention batch=1 ... load=sustained".
std::string spell_out(const Problem& problem, const Conditions& conditions);

// A problem that came with no name. It takes the published one if a shipped suite has it, else one
// that spells it out.
Workload workload_of(const Problem& problem, const Conditions& conditions = {});

// A command's words, `SUITE` or `OP key=value...`. Beside the op's keys, the second form takes
// name, layout, load and seed, as a suite file does.
Suite suite_from_words(std::span<const std::string> words);

}  // namespace tilewright
