#pragma once

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/json_text.h"
#include "store/store.h"
#include "support/records.h"
#include "support/scratch_folder.h"

namespace tilewright::cli {

using Words = std::vector<std::string>;

struct Outcome {
  int status;
  std::string out;
  std::string err;

  [[nodiscard]] nlohmann::ordered_json json() const { return parse_json(out); }
  [[nodiscard]] std::size_t lines() const { return std::ranges::count(out, '\n'); }
};

// Splits at spaces; what follows may hold spaces.
inline Words words(const std::string& line, const Words& whole = {}) {
  std::istringstream stream(line);
  Words all(std::istream_iterator<std::string>{stream}, {});
  all.insert(all.end(), whole.begin(), whole.end());
  return all;
}

// Runs the real program, with no GPU visible and a cache folder of its own.
class Cli : public testing::Test {
 protected:
  Outcome execute(Words arguments, const std::string& out) const {
    const int status = wait_for(start(std::move(arguments), out));
    return {status, std::filesystem::is_regular_file(out) ? contents_of(out) : "",
            contents_of(folder.path("err"))};
  }

  pid_t start(Words arguments, const std::string& out) const {
    const std::string err = folder.path("err");
    std::vector<char*> argv;
    for (std::string& argument : arguments) argv.push_back(argument.data());
    argv.push_back(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      setenv("XDG_CACHE_HOME", folder.path().c_str(), 1);
      setenv("TMPDIR", folder.path().c_str(), 1);
      setenv("CUDA_VISIBLE_DEVICES", "", 1);
      unsetenv("TILEWRIGHT_DB");
      unsetenv("TILEWRIGHT_LOG");
      unsetenv("TILEWRIGHT_OPS");
      setenv("XDG_CONFIG_HOME", folder.path("config").c_str(), 1);
      for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
      dup2(creat(out.c_str(), 0600), STDOUT_FILENO);
      dup2(creat(err.c_str(), 0600), STDERR_FILENO);
      execv(argv[0], argv.data());
      _exit(127);
    }
    return child;
  }

  static int wait_for(pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  Outcome run(const std::string& line, const Words& whole = {}) const {
    Words arguments = words(line, whole);
    arguments.insert(arguments.begin(), program);
    return execute(arguments, folder.path("out"));
  }

  void keep(const std::vector<Record>& final) const {
    Store(database, Store::Access::write).add_final(final, 0);
  }

  ScratchFolder folder;
  std::string program = TILEWRIGHT_PROGRAM;
  std::map<std::string, std::string> variables;
  std::string database = folder.path("tilewright/tuning.db");
  std::string flux = "attention batch=1 heads=24 head_dim=128 dtype=bf16 ";
  Record tuned = fixture::record(fixture::attention(4224), 0.25, 1);
};

}  // namespace tilewright::cli
