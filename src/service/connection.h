#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "service/descriptor.h"

namespace tilewright::service {

using Clock = std::chrono::steady_clock;

inline constexpr std::size_t kMaxHeadBytes = 16 << 10;  // the request line and headers
inline constexpr int kLeastBytesASecond = 16 << 10;     // of a body, either way

// A client's socket with its buffers, and the limits on what the client may take of our time and
// memory. One thread at a time has it, though any may call expire().
class Connection {
 public:
  // `patience` is the longest that the client may stall. The socket must not block.
  Connection(int socket, std::chrono::milliseconds patience);

  [[nodiscard]] int socket() const { return socket_.number(); }

  // Between requests. None of these waits; those that return false have lost the client.
  bool receive();
  bool send_some();
  [[nodiscard]] bool has_input() const { return consumed_ < input_.size(); }
  [[nodiscard]] bool has_output() const { return !output_.empty(); }
  // The next request up to its body, or its first line if that is not HTTP. Empty until it is here.
  [[nodiscard]] std::string_view head() const;
  [[nodiscard]] bool has_overlong_head() const;
  void drop_header(std::string_view lower_case_name);

  // During a request. These wait for the client, within its limits.
  void begin_request();
  void allow_reading(std::size_t bytes) { allowance_ = bytes; }
  ssize_t read(std::span<char> into);
  bool write(std::string_view bytes);
  bool flush();
  void end_request();
  [[nodiscard]] bool has_read_blank_line() const { return last_read_ == 0x0d0a0d0a; }
  [[nodiscard]] bool has_stalled() const { return has_stalled_; }

  // No further request is taken. What still arrives is discarded, since closing a socket with
  // unread input could destroy the response on its way.
  void close_after_output() { is_closing_ = true; }
  [[nodiscard]] bool is_closing() const { return is_closing_; }

  // Starts the clock for what the client is to do next, unless that one runs already.
  void await_client();
  // Cuts the client off if its time was up by then.
  void expire(Clock::time_point now) const;

 private:
  bool wait_until_ready(short events);

  Descriptor socket_;
  std::chrono::milliseconds patience_;
  std::string input_;
  std::size_t consumed_ = 0;
  std::string output_;

  std::size_t allowance_ = 0;
  std::uint32_t last_read_ = 0;  // four bytes
  std::uint64_t moved_bytes_ = 0;
  Clock::duration waited_{};
  bool has_stalled_ = false;
  bool is_closing_ = false;

  bool is_idle_ = false;
  std::atomic<Clock::time_point> deadline_;
};

}  // namespace tilewright::service
