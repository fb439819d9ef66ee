#include "service/http/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "core/error.h"

namespace tilewright::service {
namespace {

constexpr int kMaxPort = 65535;

Error failure(std::string_view attempt, int error) {
  return {ErrorKind::unavailable, "cannot {}: {}", attempt, std::generic_category().message(error)};
}

std::pair<std::string, std::string> numbers_of(const sockaddr* address, socklen_t size) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

}  // namespace

bool is_loopback_number(const std::string& host) {
  if (in_addr four{}; inet_pton(AF_INET, host.c_str(), &four) == 1) {
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  }
  in6_addr six{};
  return inet_pton(AF_INET6, host.c_str(), &six) == 1 && IN6_IS_ADDR_LOOPBACK(&six);
}

Address::Address(const std::string& host, int port) {
  if (port > kMaxPort) {
    throw Error(ErrorKind::usage, "a port is a number up to {}, not {}", kMaxPort, port);
  }
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found)) {
    throw Error(ErrorKind::usage, "'{}' is no address: {}", host, gai_strerror(error));
  }
  size_ = found->ai_addrlen;
  std::memcpy(&storage_, found->ai_addr, size_);
  freeaddrinfo(found);
}

Address Address::of_socket(int socket) {
  Address address;
  if (getsockname(socket, reinterpret_cast<sockaddr*>(&address.storage_), &address.size_) != 0) {
    throw failure("read a socket's address", errno);
  }
  return address;
}

bool Address::is_loopback() const { return is_loopback_number(numbers_of(raw(), size_).first); }

std::string Address::text() const {
  const auto [host, port] = numbers_of(raw(), size_);
  return (is_ipv6() ? '[' + host + ']' : host) + ':' + port;
}

int Address::listen() const {
  const std::string attempt = "listen on " + text();
  const int listener = socket(storage_.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (listener < 0) throw failure(attempt, errno);
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);  // connections inherit it
  if (bind(listener, raw(), size_) != 0 || ::listen(listener, SOMAXCONN) != 0) {
    const int error = errno;
    close(listener);
    throw failure(attempt, error);
  }
  return listener;
}

}  // namespace tilewright::service
