#pragma once

#include <algorithm>
#include <array>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/buffer_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <limits>
#include <string>

#include "core/text.h"
#include "service/http/message.h"

namespace tilewright::service {

namespace beast = boost::beast;

// Beast's parser for one request, with our limits, and its errors as HttpError. It is a header
// because Beast is slow to compile: only connection.cpp includes it.
class RequestParser {
 public:
  static constexpr std::size_t kMaxTargetBytes = 8 << 10;
  static constexpr std::size_t kMaxHeadBytes = 16 << 10;  // the request line and headers

  RequestParser() {
    parser_.header_limit(kMaxHeadBytes);
    parser_.body_limit(std::numeric_limits<std::uint64_t>::max());
  }

  // Consumes what it can, and returns whether the head is whole.
  bool parse_head(beast::flat_buffer& input) {
    beast::error_code error;
    const std::size_t used = put(input, error);
    head_bytes_ += used;
    const bool needs_more = error == beast::http::error::need_more;
    if (error == beast::http::error::header_limit ||
        head_bytes_ + (needs_more ? input.size() : 0) > kMaxHeadBytes) {
      throw HttpError(431, "the URL and headers exceed {} bytes", kMaxHeadBytes);
    }
    if (needs_more) return false;
    if (error == beast::http::error::bad_content_length && is_overlong_length(input)) {
      has_overlong_length_ = true;
    } else if (error == beast::http::error::bad_content_length) {
      throw HttpError(400, "Content-Length must be a number, with no Transfer-Encoding");
    } else if (error || parser_.get().method() == beast::http::verb::unknown) {
      throw HttpError(400, "the request is not valid HTTP/1.1");
    }
    if (parser_.get().target().size() > kMaxTargetBytes) {
      throw HttpError(414, "the URL is longer than {} bytes", kMaxTargetBytes);
    }
    return true;
  }

  [[nodiscard]] Request head() const {
    Request request;
    request.method = std::string(parser_.get().method_string());
    request.target = std::string(parser_.get().target());
    request.path = path_of(request.target);
    for (const auto& field : parser_.get()) {
      request.headers.emplace_back(lower_case(std::string(field.name_string())),
                                   std::string(field.value()));
    }
    return request;
  }

  // Throws HttpError unless the head promises a body that can be read.
  void expect_body(const Request& head, std::uint64_t limit) {
    body_limit_ = limit;
    parser_.body_limit(limit);
    if (const std::string encoding = head.header("Content-Encoding"); !encoding.empty()) {
      throw HttpError(415, "the body must not be compressed, and is '{}'", encoding);
    }
    if (has_overlong_length_ || parser_.content_length().value_or(0) > limit) throw too_long();
    const bool has_length = !head.header("Content-Length").empty();
    if (const std::string encoding = head.header("Transfer-Encoding"); !encoding.empty()) {
      if (lower_case(encoding) == "chunked" && !has_length) return;
      throw HttpError(400, "Transfer-Encoding must be 'chunked', with no Content-Length");
    }
    if (!has_length) throw HttpError(411, "the body needs a Content-Length, or chunks");
  }

  // Consumes what it can, and returns whether the body is whole.
  bool parse_body(beast::flat_buffer& input, const Sink& sink) {
    std::array<char, kMaxHeadBytes> piece;
    beast::error_code error;
    while (!parser_.is_done() && input.size() != 0 && error != beast::http::error::need_more) {
      auto& room = parser_.get().body();
      room.data = piece.data();
      room.size = piece.size();
      put(input, error);
      if (error == beast::http::error::body_limit) throw too_long();
      if (error && error != beast::http::error::need_more &&
          error != beast::http::error::need_buffer) {
        throw malformed_body();
      }
      sink({piece.data(), piece.size() - room.size});
    }
    // What is left of an unfinished body is a chunk's header, or the trailers.
    if (!parser_.is_done() && input.size() > kMaxHeadBytes) throw malformed_body();
    return parser_.is_done();
  }

  // False if any of the request is unread, since that would be taken for the next one.
  [[nodiscard]] bool can_keep_alive() const {
    return parser_.is_done() && parser_.keep_alive() &&
           (parser_.chunked() || parser_.get().count(beast::http::field::transfer_encoding) == 0);
  }

  [[nodiscard]] bool is_http_1_0() const { return parser_.get().version() == 10; }

  static HttpError malformed_body() {
    return {400, "the body is cut short, or its chunks are malformed"};
  }

 private:
  std::size_t put(beast::flat_buffer& input, beast::error_code& error) {
    std::size_t used = 0;
    try {
      used = parser_.put(input.data(), error);
    } catch (const std::length_error&) {  // a folded header of over 4 KB
      error = beast::http::error::header_limit;
    }
    input.consume(used);
    return used;
  }

  // Beast stops at a length beyond 64 bits as at one that is no number, and leaves its line.
  static bool is_overlong_length(const beast::flat_buffer& input) {
    std::string_view line(static_cast<const char*>(input.data().data()), input.size());
    line = line.substr(0, line.find('\r'));
    const std::string_view value = line.substr(line.find(':') + 1);
    return value.size() > std::numeric_limits<std::uint64_t>::digits10 &&
           value.find_first_not_of(" 0123456789") == value.npos;
  }

  [[nodiscard]] HttpError too_long() const {
    return {413, "the body is longer than {} bytes", body_limit_};
  }

  beast::http::request_parser<beast::http::buffer_body> parser_;
  std::size_t head_bytes_ = 0;
  std::uint64_t body_limit_ = 0;
  bool has_overlong_length_ = false;
};

}  // namespace tilewright::service
