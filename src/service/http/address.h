#pragma once

#include <sys/socket.h>

#include <string>

namespace tilewright::service {

// Where to listen.
class Address {
 public:
  // A name or a number. Throws ErrorKind::usage if it is neither.
  Address(const std::string& host, int port);
  static Address of_socket(int socket);

  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_ipv6() const { return storage_.ss_family == AF_INET6; }
  // "127.0.0.1:8642", "[::1]:8642"
  [[nodiscard]] std::string text() const;

  // A socket that does not block, for the caller to close. Throws ErrorKind::unavailable.
  [[nodiscard]] int listen() const;

 private:
  Address() = default;
  [[nodiscard]] const sockaddr* raw() const { return reinterpret_cast<const sockaddr*>(&storage_); }

  sockaddr_storage storage_{};
  socklen_t size_ = sizeof storage_;
};

// Whether the text is a number that stands for this machine: "127.0.0.1", "::1".
bool is_loopback_number(const std::string& host);

}  // namespace tilewright::service
