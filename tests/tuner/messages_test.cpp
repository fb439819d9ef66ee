#include "core/messages.h"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <array>
#include <cmath>
#include <thread>

namespace tilewright {
namespace {

TEST(Messages, SurviveTheirEncoding) {
  const Workload workload{"name",
                          {"attention", {{"batch", 1}, {"dtype", "bf16"}}},
                          {Layout::fused_qkv, Load::sustained, 5}};
  const Contender config{{"hopper", {{"rows", 128}}}, std::string("\0\xff\x80 ELF", 7)};
  const Outcome wrong{Status::wrong, "why", {1, 0.125}, 2, Accuracy{1, 2, {{"mae", 3}}, "ref"}};
  const std::vector<Message> messages{
      Ready{},
      Request{workload, {config, {.baseline = "cudnn"}}, {Timing::host, 1, 2, 3, 4, 5, true}},
      Turn{3},
      Reply{{wrong, {}}, {{"copy", true}}, {{}, "2.11", "13.0", "Linux"}, 1LL << 40, {"shared"}},
      Refusal{ErrorKind::out_of_memory, "too big"}};
  for (const Message& message : messages) EXPECT_EQ(decode(encode(message)), message);
}

TEST(Messages, CarryTheNanOfAPoisonedOutput) {
  const Reply reply{{{.accuracy = Accuracy{0, 0, {{"absmax", std::nan("")}}, ""}}}};
  const Outcome outcome = std::get<Reply>(decode(encode(reply))).outcomes.at(0);
  EXPECT_TRUE(std::isnan(outcome.accuracy.value().errors.at(0).second));
}

TEST(Messages, OfAnotherVersionAreRefused) {
  EXPECT_THROW(decode("{}"), Error);
  EXPECT_THROW(decode(encode(Turn{}).substr(0, 4)), Error);
}

TEST(Channel, CarriesMoreThanItsBufferAndThenShowsItsEnd) {
  std::array<int, 2> sockets{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets.data()), 0);
  const Channel near(sockets[0]);
  EXPECT_FALSE(near.wait(std::chrono::milliseconds(0)));
  const std::string large(4 << 20, 'x');
  const std::jthread far([&] { Channel(sockets.back()).send(large); });
  EXPECT_EQ(near.receive(), large);
  EXPECT_EQ(near.receive(), std::nullopt);
  near.send("raises no SIGPIPE");
}

}  // namespace
}  // namespace tilewright
