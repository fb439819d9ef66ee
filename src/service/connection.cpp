#include "service/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "core/text.h"

namespace tilewright::service {
namespace {

constexpr std::size_t kOutputBytes = 256 << 10;  // more than any response from memory
constexpr std::size_t kKeptBufferBytes = 4 << 10;
constexpr int kIdlePatiences = 6;
constexpr Clock::time_point kNever = Clock::time_point::max();

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

void release_if_empty(std::string& buffer) {
  if (buffer.empty() && buffer.capacity() > kKeptBufferBytes) buffer.shrink_to_fit();
}

}  // namespace

Connection::Connection(int socket, std::chrono::milliseconds patience)
    : socket_(socket), patience_(patience), deadline_(Clock::now() + patience) {}

bool Connection::receive() {
  input_.erase(0, is_closing_ ? input_.size() : consumed_);
  consumed_ = 0;
  std::array<char, kMaxHeadBytes> buffer;
  const ssize_t count = recv(socket(), buffer.data(), buffer.size(), 0);
  if (count <= 0) return count < 0 && should_retry();
  input_.append(buffer.data(), count);
  return true;
}

bool Connection::send_some() {
  if (output_.empty()) return true;
  const ssize_t count = send(socket(), output_.data(), output_.size(), MSG_NOSIGNAL);
  if (count < 0) return should_retry();
  output_.erase(0, count);
  moved_bytes_ += count;
  return true;
}

std::string_view Connection::head() const {
  const std::string_view input = std::string_view(input_).substr(consumed_, kMaxHeadBytes);
  const std::string_view line = input.substr(0, input.find('\n') + 1);
  if (!line.ends_with(" HTTP/1.1\r\n") && !line.ends_with(" HTTP/1.0\r\n")) return line;
  const std::size_t blank = input.find("\r\n\r\n");
  return input.substr(0, blank == input.npos ? 0 : blank + 4);
}

bool Connection::has_overlong_head() const {
  return input_.size() - consumed_ >= kMaxHeadBytes && head().empty();
}

void Connection::drop_header(std::string_view lower_case_name) {
  const std::string lower = lower_case(head());
  const std::string start = fmt::format("\n{}:", lower_case_name);
  // From the last, so that the places of the others hold.
  for (std::size_t at = lower.size(); at > 0 && (at = lower.rfind(start, at - 1)) != lower.npos;) {
    input_.erase(consumed_ + at + 1, lower.find('\n', at + 1) - at);
  }
}

void Connection::begin_request() {
  deadline_ = kNever;
  is_idle_ = false;
  moved_bytes_ = 0;
  waited_ = {};
}

ssize_t Connection::read(std::span<char> into) {
  if (allowance_ == 0) return -1;
  if (into.size() == 1 && has_input()) {  // httplib reads every line this way
    --allowance_;
    ++moved_bytes_;
    into[0] = input_[consumed_++];
    last_read_ = last_read_ << 8 | static_cast<unsigned char>(into[0]);
    return 1;
  }
  while (!has_input()) {
    // The end of the input is a failure too: no body may end that way.
    if (!wait_until_ready(POLLIN) || !receive()) return -1;
  }
  const std::size_t count = input_.copy(into.data(), std::min(into.size(), allowance_), consumed_);
  consumed_ += count;
  allowance_ -= count;
  moved_bytes_ += count;
  for (const char byte : into.first(count).last(std::min(count, sizeof last_read_))) {
    last_read_ = last_read_ << 8 | static_cast<unsigned char>(byte);
  }
  return static_cast<ssize_t>(count);
}

bool Connection::write(std::string_view bytes) {
  output_ += bytes;
  return output_.size() < kOutputBytes || flush();
}

bool Connection::flush() {
  while (send_some()) {
    if (output_.empty()) return true;
    if (!wait_until_ready(POLLOUT)) break;
  }
  output_.clear();
  return false;
}

void Connection::end_request() {
  allowance_ = 0;
  if (has_input()) return;
  input_.clear();
  consumed_ = 0;
}

// Only the time spent waiting counts against the client, and each byte earns it a little more.
bool Connection::wait_until_ready(short events) {
  const std::chrono::milliseconds earned(1000 * moved_bytes_ / kLeastBytesASecond);
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(
      std::clamp<Clock::duration>(patience_ + earned - waited_, {}, patience_));
  const Clock::time_point start = Clock::now();
  pollfd wanted{.fd = socket(), .events = events, .revents = 0};
  has_stalled_ = poll(&wanted, 1, static_cast<int>(limit.count())) == 0;
  waited_ += Clock::now() - start;
  return !has_stalled_;
}

void Connection::await_client() {
  release_if_empty(input_);
  release_if_empty(output_);
  const bool is_idle = !has_input() && !has_output() && !is_closing_;
  if (deadline_.load() != kNever && (is_idle || !is_idle_)) return;
  is_idle_ = is_idle;
  deadline_ = Clock::now() + (is_idle ? kIdlePatiences : 1) * patience_;
}

void Connection::expire(Clock::time_point now) const {
  if (deadline_.load() <= now) shutdown(socket(), SHUT_RDWR);
}

}  // namespace tilewright::service
