#include "tuner/child_process.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

namespace tilewright::tuner {
namespace {

// Returns an errno.
int spawn(pid_t& pid, std::vector<std::string>& words, int socket) {
  std::vector<char*> argv(words.size() + 1, nullptr);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  // Our stdout carries data, which a library's printing must not spoil.
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawn(&pid, argv.front(), &files, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

ChildProcess::ChildProcess(const std::filesystem::path& program,
                           std::vector<std::string> arguments) {
  std::array<int, 2> sockets{};
  int error = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) == 0 ? 0 : errno;
  if (error == 0) {
    channel_.emplace(sockets[0]);
    const Channel childs_end(sockets[1]);
    arguments.insert(arguments.begin(), program.string());
    error = spawn(pid_, arguments, sockets[1]);
  }
  if (error != 0) {
    throw Error(ErrorKind::unavailable, "cannot run {}: {}", program.string(),
                std::generic_category().message(error));
  }
}

ChildProcess::~ChildProcess() { end(); }

std::string ChildProcess::end() {
  const pid_t pid = std::exchange(pid_, 0);
  if (pid == 0) return "had ended";
  kill(pid, SIGKILL);
  int status = 0;
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  return WIFSIGNALED(status) ? fmt::format("died of signal {}", WTERMSIG(status))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

std::filesystem::path sibling_program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename(name);
}

}  // namespace tilewright::tuner
