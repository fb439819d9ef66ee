#pragma once

#include <optional>
#include <span>

namespace tilewright::cli {

// The exit status, if these are the words with which the service starts a task's process.
std::optional<int> run_if_task(std::span<char* const> words);

}  // namespace tilewright::cli
