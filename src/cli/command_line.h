#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/record.h"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's own
class App;
}

namespace tilewright::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

// The options that commands share.
struct Shared {
  std::filesystem::path database;  // --db, else default_store_path()
  bool json = false;
};

// Declares one command. It keeps CLI11, which is slow to compile, to a single file. The variables
// must live as long as the action: let it capture a shared_ptr to them.
class Command {
 public:
  Command(CLI::App& app, Shared& shared, std::function<int()>& chosen)
      : app_(&app), shared_(&shared), chosen_(&chosen) {}

  // Required positional arguments.
  Command& words(const std::string& name, std::vector<std::string>& words, const std::string& help);
  Command& optional_words(const std::string& name, std::vector<std::string>& words,
                          const std::string& help);
  // `SUITE | OP key=value...`, for read_workloads().
  Command& workloads(std::vector<std::string>& words);

  Command& flag(const std::string& name, bool& value, const std::string& help);
  Command& json_flag();

  // `placeholder` stands for the value in the help: "NAME". Numbers cannot be negative.
  Command& option(const std::string& name, const std::string& placeholder, std::string& value,
                  const std::string& help);
  Command& option(const std::string& name, const std::string& placeholder, int& value,
                  const std::string& help);
  Command& option(const std::string& name, const std::string& placeholder,
                  std::optional<double>& value, const std::string& help);
  Command& timing_option(std::optional<Timing>& value, const std::string& help);

  // The action returns the exit status. What it throws becomes a line on stderr and a status.
  void action(std::function<int(const Shared&)> run);

 private:
  CLI::App* app_;
  Shared* shared_;
  std::function<int()>* chosen_;
};

class CommandLine {
 public:
  CommandLine();
  ~CommandLine();

  // The command takes --db.
  Command add(const std::string& name, const std::string& description);

  // Returns the exit status.
  int run(int argc, const char* const* argv);

 private:
  void add_database_option(CLI::App& app);
  int parse_and_act(int argc, const char* const* argv);

  std::unique_ptr<CLI::App> app_;
  Shared shared_;
  std::function<int()> chosen_;
};

}  // namespace tilewright::cli
