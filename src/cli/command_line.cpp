#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <exception>
#include <utility>

#include "cli/output.h"
#include "core/log.h"
#include "store/store.h"

namespace tilewright::cli {
namespace {

// CLI11's own range check prints the largest double in full.
std::string check_not_negative(const std::string& text) {
  double number = 0;
  if (CLI::detail::lexical_cast(text, number) && std::isfinite(number) && number >= 0) return "";
  return fmt::format("expected a number of 0 or more, not '{}'", text);
}

std::string check_not_empty(const std::string& text) {
  return text.empty() ? "the value is empty" : "";
}

void check_command_name(const CLI::App& app, std::string_view typed) {
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (typed.starts_with('-') || std::ranges::count(names, typed) != 0) return;
  throw Error(ErrorKind::usage, "unknown command '{}'; {}", typed, suggest(typed, names));
}

}  // namespace

Command& Command::words(const std::string& name, std::vector<std::string>& words,
                        const std::string& help) {
  app_->add_option(name, words, help)->type_name("")->required();
  return *this;
}

Command& Command::optional_words(const std::string& name, std::vector<std::string>& words,
                                 const std::string& help) {
  app_->add_option(name, words, help)->type_name("");
  return *this;
}

Command& Command::workloads(std::vector<std::string>& words) {
  return this->words("WORKLOADS", words, "SUITE (a shipped one or a file), or OP key=value...");
}

Command& Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
  return *this;
}

Command& Command::json_flag() {
  return flag("--json", shared_->json, "Print JSON, an object a line");
}

Command& Command::option(const std::string& name, const std::string& placeholder,
                         std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->type_name(placeholder)->check(check_not_empty);
  return *this;
}

Command& Command::option(const std::string& name, const std::string& placeholder, int& value,
                         const std::string& help) {
  app_->add_option(name, value, help)->type_name(placeholder)->check(check_not_negative);
  return *this;
}

Command& Command::option(const std::string& name, const std::string& placeholder,
                         std::optional<double>& value, const std::string& help) {
  app_->add_option_function<double>(
          name, [&value](double given) { value = given; }, help)
      ->type_name(placeholder)
      ->check(check_not_negative);
  return *this;
}

Command& Command::timing_option(std::optional<Timing>& value, const std::string& help) {
  const auto set = [&value](const std::string& name) {
    value = parse_name<Timing>(name, "timing");
  };
  app_->add_option_function<std::string>("--timing", set, help)->type_name("device|host");
  return *this;
}

void Command::action(std::function<int(const Shared&)> run) {
  app_->callback([chosen = chosen_, shared = shared_, run = std::move(run)] {
    *chosen = [shared, &run] { return run(*shared); };
  });
}

CommandLine::CommandLine()
    : app_(std::make_unique<CLI::App>(
          "Tunes attention and rotary kernels for your GPU, and serves the winners.",
          "tilewright")),
      shared_{.database = default_store_path()} {
  app_->set_version_flag("--version", "tilewright " TILEWRIGHT_VERSION);
  app_->require_subcommand(0, 1);
  add_database_option(*app_);
}

CommandLine::~CommandLine() = default;

void CommandLine::add_database_option(CLI::App& app) {
  app.add_option_function<std::string>(
         "--db", [this](const std::string& path) { shared_.database = path; },
         "The store; by default TILEWRIGHT_DB, else in the cache folder")
      ->type_name("FILE")
      ->check(check_not_empty);
}

Command CommandLine::add(const std::string& name, const std::string& description) {
  CLI::App& command = *app_->add_subcommand(name, description);
  add_database_option(command);
  return {command, shared_, chosen_};
}

int CommandLine::run(int argc, const char* const* argv) {
  try {
    const int status = parse_and_act(argc, argv);
    flush_output();
    return status;
  } catch (const CLI::ParseError& error) {
    logger().error("{}; see --help", error.what());
    return kBadUsage;
  } catch (const Error& error) {
    log_error(error);
    return error.kind() == ErrorKind::usage ? kBadUsage : kFailed;
  } catch (const std::exception& error) {
    logger().error("{}", error.what());
    return kFailed;
  }
}

int CommandLine::parse_and_act(int argc, const char* const* argv) {
  if (argc > 1) check_command_name(*app_, argv[1]);
  try {
    app_->parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app_->exit(help);
  }
  if (chosen_) return chosen_();
  std::cerr << app_->help();
  return kBadUsage;
}

}  // namespace tilewright::cli
